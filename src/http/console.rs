//! Serves the files of `console/`, which are part of the binary. They hold nothing of the cluster,
//! so anyone may have them, also before the node has joined.

use actix_web::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};

use super::{Failure, Reply};

/// The path, media type and text of each.
static FILES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

/// The page loads from and calls only its node, and the browser refuses to make markup of a string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The web console
#[utoipa::path(
    method(get, head),
    path = "/",
    responses((status = 200, body = String, content_type = "text/html")),
)]
pub async fn page() -> Reply {
    file("/console/index.html")
}

/// What the page loads. These are no part of the API.
pub fn files(app: &mut ServiceConfig) {
    let serve = async |request: HttpRequest| file(request.path());
    app.route("/console/{file:.+}", web::get().to(serve));
}

fn file(path: &str) -> Reply {
    let found = FILES.iter().find(|(own, ..)| *own == path);
    let &(_, media_type, text) = found.ok_or_else(Failure::no_route)?;
    Ok(HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((REFERRER_POLICY, "same-origin"))
        .body(text))
}
