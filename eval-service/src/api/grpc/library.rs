//! The `Lab` methods for datasets, harnesses and conditions.

use std::path::Path;

use dsh_eval_core::{
    error::{Error, Result},
    text::trim_non_blank,
};
use dsh_eval_proto::v1::*;

use crate::{
    api::{
        call::Call,
        requests::{self, require_field},
        service::Service,
        streams::ResponseStream,
    },
    dataset::registration,
    design::{library, provision},
    harness::{check, definition},
    projection::{
        conditions, datasets,
        operation_messages::{
            to_dataset_check_message, to_harness_check_message, to_harness_message,
            to_login_message,
        },
    },
    runner::dataset_check,
    store::Db,
};

pub fn add_dataset(service: &Service, request: AddDatasetRequest) -> Result<AddDatasetResponse> {
    let registration = registration::register_repository(
        &service.store,
        &service.catalog,
        &service.home,
        &request.id,
        &request.repository,
        &request.branch,
    )?;
    Ok(AddDatasetResponse {
        registration: Some(datasets::describe_registration(
            &service.catalog,
            &registration,
        )),
    })
}

pub fn list_datasets(
    service: &Service,
    db: &Db,
    _: ListDatasetsRequest,
) -> Result<ListDatasetsResponse> {
    let registrations = datasets::list_registrations(&service.catalog, db)?;
    Ok(ListDatasetsResponse { registrations })
}

pub fn update_dataset(
    service: &Service,
    request: UpdateDatasetRequest,
) -> Result<UpdateDatasetResponse> {
    let registration = registration::update_mirror(&service.store, &service.catalog, &request.id)?;
    Ok(UpdateDatasetResponse {
        registration: Some(datasets::describe_registration(
            &service.catalog,
            &registration,
        )),
    })
}

pub fn check_dataset(
    call: Call,
    request: CheckDatasetRequest,
) -> ResponseStream<CheckDatasetResponse> {
    let request = requests::to_check_request(request);
    ResponseStream::from_blocking(call, move |service, sender, cancellation| {
        let send_result = |result| {
            let message = to_dataset_check_message(result);
            sender
                .blocking_send(Ok(message))
                .map_err(|_| Error::caller_disconnected())
        };
        let result =
            dataset_check::check_dataset(&service.runner, &request, cancellation, &send_result);
        service.host.sandboxes.local().release_idle_slots();
        result
    })
}

pub fn add_harness(service: &Service, request: AddHarnessRequest) -> Result<AddHarnessResponse> {
    let file = require_field("definition", request.definition)?;
    let base_directory = Path::new(&request.base_folder);
    let harness =
        definition::add_harness(&service.store, &file.name, &file.content, base_directory)?;
    Ok(AddHarnessResponse {
        harness: Some(to_harness_message(&harness)),
    })
}

pub fn list_harnesses(
    _: &Service,
    db: &Db,
    _: ListHarnessesRequest,
) -> Result<ListHarnessesResponse> {
    let harnesses = definition::list_harnesses(db)?;
    Ok(ListHarnessesResponse {
        harnesses: harnesses.iter().map(to_harness_message).collect(),
    })
}

pub fn check_harnesses(
    service: &Service,
    request: CheckHarnessesRequest,
) -> Result<CheckHarnessesResponse> {
    let view = service.visibility.create_view(Vec::new())?;
    let checks = check::check_harnesses(&service.host, &view, &request.names)?;
    Ok(CheckHarnessesResponse {
        checks: checks.into_iter().map(to_harness_check_message).collect(),
        confinement: service.host.sandboxes.local().confinement().as_str().into(),
    })
}

pub fn prepare_login(
    service: &Service,
    request: PrepareLoginRequest,
) -> Result<PrepareLoginResponse> {
    let view = service.visibility.create_view(Vec::new())?;
    let scope = trim_non_blank(&request.scope);
    let command = check::prepare_login(&service.host, &view, &request.harness, scope)?;
    Ok(to_login_message(command))
}

pub fn add_conditions(
    service: &Service,
    request: AddConditionsRequest,
) -> Result<AddConditionsResponse> {
    let files: Vec<_> = request
        .conditions
        .into_iter()
        .map(|file| (file.name, file.content))
        .collect();
    let ids = library::add_conditions(&service.store, &files, request.replace)?;
    Ok(AddConditionsResponse {
        conditions: load_entries(service, &ids)?,
    })
}

pub fn create_condition(
    service: &Service,
    request: CreateConditionRequest,
) -> Result<CreateConditionResponse> {
    let id = library::create_condition(&service.store, requests::to_condition_request(request))?;
    Ok(CreateConditionResponse {
        condition: load_entries(service, &[id])?.pop(),
    })
}

pub fn provision_conditions(
    service: &Service,
    request: ProvisionConditionsRequest,
) -> Result<ProvisionConditionsResponse> {
    let notes =
        provision::provision_conditions(&service.host, &service.visibility, &request.ids)?.notes;
    Ok(ProvisionConditionsResponse {
        conditions: load_entries(service, &request.ids)?,
        notes,
    })
}

fn load_entries(service: &Service, ids: &[String]) -> Result<Vec<ConditionEntry>> {
    service.store.read(|db| conditions::get_entries(db, ids))
}
