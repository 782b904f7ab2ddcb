//! The `Lab` methods for human review.

use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::*;

use crate::{
    api::{requests, service::Service},
    ledger, projection,
    store::Db,
};

pub fn list_tickets(
    _: &Service,
    db: &Db,
    request: ListTicketsRequest,
) -> Result<ListTicketsResponse> {
    projection::tickets::list_tickets(db, &request)
}

pub fn get_ticket(
    service: &Service,
    db: &Db,
    request: GetTicketRequest,
) -> Result<GetTicketResponse> {
    projection::tickets::get_ticket(&service.store, db, &request.run, &request.ticket)
}

pub fn grade_ticket(service: &Service, request: GradeTicketRequest) -> Result<GradeTicketResponse> {
    let recorded = ledger::tickets::grade_ticket(&service.store, requests::to_grade(request))?;
    Ok(GradeTicketResponse { recorded })
}
