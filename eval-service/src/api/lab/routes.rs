//! The lab's routes and their handlers.

use std::io::Write;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Path},
    http::{HeaderValue, header},
    middleware,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get, post},
};
use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::ExportRunRequest;
use dsh_eval_transport::MAX_REQUEST_BYTES;
use tokio_stream::StreamExt;
use tonic::Status;

use super::{
    actions, assets, errors,
    fields::Fields,
    page::Page,
    pages::{self, ExperimentContext},
    sign_in,
};
use crate::{
    api::{
        call::Call,
        handler::Handler,
        paths::{self, Download},
        service::Service,
        streams::ResponseStream,
    },
    ledger::operations::{self, CellRef},
    store::Db,
};

const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Returns the routes of the pages, forms and assets.
pub fn create_router(handler: Handler) -> Router {
    let authentication = middleware::from_fn_with_state(handler.clone(), sign_in::require_operator);
    Router::new()
        .route(paths::EXPERIMENT_LIST_PATH, get(get_list))
        .route(
            paths::NEW_EXPERIMENT_PATH,
            get(get_draft_form).post(post_draft),
        )
        .route("/lab/experiments/{id}", get(redirect_to_default_tab))
        .route(
            "/lab/experiments/{id}/{resource}",
            get(get_resource).post(post_action),
        )
        // This applies only to the routes above.
        .route_layer(authentication)
        .route(
            paths::SIGN_IN_PATH,
            get(sign_in::render_form).post(sign_in::sign_in),
        )
        .route("/lab/sign-out", post(sign_in::sign_out))
        .route(
            "/lab/assets/lab.css",
            serve_asset("text/css; charset=utf-8", assets::STYLESHEET),
        )
        .route(
            "/lab/assets/lab.js",
            serve_asset("text/javascript; charset=utf-8", assets::SCRIPT),
        )
        .route(
            "/lab/assets/icon.svg",
            serve_asset("image/svg+xml", assets::ICON),
        )
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::map_response(add_security_headers))
        .with_state(handler)
}

fn serve_asset(content_type: &'static str, content: &'static str) -> MethodRouter<Handler> {
    get(async move || ([(header::CONTENT_TYPE, content_type)], content))
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn get_list(call: Call, page: Page) -> Response {
    serve_page(call, page, pages::render_list).await
}

async fn get_draft_form(call: Call, page: Page) -> Response {
    serve_page(call, page, pages::render_draft_form).await
}

async fn redirect_to_default_tab(call: Call, Path(id): Path<String>, page: Page) -> Response {
    let context_page = page.clone();
    let query = move |service: &Service, db: &Db| {
        let context = ExperimentContext::load(service, db, &context_page, &id, "")?;
        Ok(context.format_default_tab_path())
    };
    match call.read_store(query).await {
        Ok(path) => Redirect::to(&path).into_response(),
        Err(status) => errors::to_html_response(&page, &status),
    }
}

async fn get_resource(
    call: Call,
    Path((id, resource)): Path<(String, String)>,
    mut page: Page,
) -> Response {
    if let Ok(download) = resource.parse() {
        return serve_download(call, page, id, download).await;
    }

    let is_standalone = resource == pages::STANDALONE_REPORT;
    page.is_standalone = is_standalone;
    let render = move |service: &Service, db: &Db, page: &Page| {
        pages::render_resource(service, db, page, &id, &resource)
    };
    let mut response = serve_page(call, page, render).await;

    if is_standalone && response.status().is_success() {
        let disposition = HeaderValue::from_static("attachment");
        response
            .headers_mut()
            .insert(header::CONTENT_DISPOSITION, disposition);
    }
    response
}

async fn post_draft(call: Call, form: Fields) -> Response {
    let operation = move |service: &Service| actions::create_draft(service, &form).map(Some);
    to_form_response(call.run_blocking(operation).await)
}

async fn post_action(
    call: Call,
    Path((id, resource)): Path<(String, String)>,
    form: Fields,
) -> Response {
    let operation = move |service: &Service| {
        let action = resource
            .parse()
            .map_err(|_| errors::create_page_not_found())?;
        actions::execute_action(service, &id, action, &form)
    };
    to_form_response(call.run_blocking(operation).await)
}

async fn serve_page(
    call: Call,
    page: Page,
    render: impl FnOnce(&Service, &Db, &Page) -> Result<String> + Send + 'static,
) -> Response {
    let rendered_page = page.clone();
    match call
        .read_store(move |service, db| render(service, db, &rendered_page))
        .await
    {
        Ok(html) => Html(html).into_response(),
        Err(status) => errors::to_html_response(&page, &status),
    }
}

/// Streams a file as an opaque attachment, so that a browser never renders or runs it.
async fn serve_download(call: Call, page: Page, run_id: String, download: Download) -> Response {
    let query = page.query.clone();
    let mut chunks = ResponseStream::from_writer(call, Bytes::from, move |service, output| {
        write_download(service, run_id, download, &query, output)
    });

    // An error before the first chunk can still be sent as a page.
    let first_chunk = chunks.next().await;
    if let Some(Err(status)) = &first_chunk {
        return errors::to_html_response(&page, status);
    }

    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    let body = Body::from_stream(tokio_stream::iter(first_chunk).chain(chunks));
    (headers, body).into_response()
}

fn write_download(
    service: &Service,
    run_id: String,
    download: Download,
    query: &Fields,
    output: &mut dyn Write,
) -> Result<()> {
    match download {
        Download::Bundle => {
            let request = ExportRunRequest {
                run: run_id,
                ..Default::default()
            };
            service.export_bundle(&request, output)
        }
        Download::Artifact => {
            let cell_ref = CellRef {
                run: run_id,
                cell: query.get_text("cell").into(),
            };
            let path = query.get_raw("path");
            let attempt = query.parse_number("attempt")?;
            operations::read_artifact(&service.store, &cell_ref, path, attempt, output)
        }
    }
}

/// On success the body is the path to navigate to. An empty body reloads the page.
fn to_form_response(result: Result<Option<String>, Status>) -> Response {
    match result {
        Ok(next_path) => next_path.unwrap_or_default().into_response(),
        Err(status) => errors::to_text_response(&status),
    }
}
