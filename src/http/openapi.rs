//! The API's description. Each handler describes itself, and what they all share is added here.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use serde_json::{Value, json};
use utoipa::{OpenApi, ToSchema};

use super::{
    admin, drills, groups, membership, metrics, poll, produce, read, retention, status, topics,
};
use super::{rules, sign_in, users};
use crate::client::{Manifest, Problem, Stuck};
use crate::ids::{Offset, PartitionIndex, Timestamp};

#[derive(OpenApi)]
#[openapi(
    info(title = "Plait", description = "Any node answers any request."),
    paths(
        produce::one,
        produce::batch,
        read::records,
        read::value,
        retention::delete,
        topics::create,
        topics::list,
        topics::describe,
        topics::delete,
        admin::config,
        admin::alter,
        admin::defaults,
        admin::alter_defaults,
        admin::add_partitions,
        admin::transfer_leader,
        membership::node,
        membership::drain,
        membership::resume,
        membership::remove,
        membership::moves,
        membership::begin_move,
        membership::cancel_move,
        membership::set_replicas,
        membership::recover,
        drills::scenarios,
        drills::plan,
        drills::start,
        drills::list,
        drills::report,
        drills::abort,
        drills::page,
        drills::junit,
        super::partitions::list,
        super::console::page,
        users::whoami,
        users::login,
        users::logout,
        users::list,
        users::create,
        users::alter,
        users::delete,
        users::tokens,
        users::issue,
        users::revoke,
        rules::list,
        rules::add,
        rules::remove,
        rules::quotas,
        rules::set_quota,
        groups::list,
        groups::describe,
        groups::delete,
        groups::seek,
        groups::remove_member,
        poll::poll,
        poll::commit,
        super::queues::admin::list,
        super::queues::admin::describe,
        super::queues::admin::delete,
        super::queues::admin::config,
        super::queues::admin::alter,
        super::queues::receive::receive,
        super::queues::settle::ack,
        super::queues::settle::release,
        super::queues::settle::reject,
        super::queues::settle::extend,
        super::queues::admin::redrive,
        super::queues::admin::seek,
        status::live,
        status::ready,
        status::cluster,
        metrics::of_node,
        metrics::of_cluster,
        status::inject,
        describe,
    ),
    components(schemas(Problem, Manifest))
)]
struct Api;

static DOCUMENT: LazyLock<Value> = LazyLock::new(document);

/// This description
#[utoipa::path(get, path = "/openapi.json", tag = "status", responses((status = 200, body = Object)))]
pub async fn describe() -> HttpResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", *DOCUMENT));
    HttpResponse::Ok()
        .content_type(ContentType::json())
        .body(TEXT.as_str())
}

/// Those that a path takes, as `Allow` lists them.
pub fn methods(path: &str) -> String {
    let operations = DOCUMENT["paths"][path].as_object().into_iter().flatten();
    Vec::from_iter(operations.map(|(method, _)| method.to_uppercase())).join(", ")
}

fn document() -> Value {
    let mut document = json!(Api::openapi());
    if let Some(info) = document["info"].as_object_mut() {
        // The package names none, and a licence without a name is not valid.
        info.remove("license");
    }
    document["components"]["securitySchemes"] = json!({
        "basic": {"type": "http", "scheme": "basic"},
        "bearer": {"type": "http", "scheme": "bearer"},
    });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            complete(path, method, operation);
        }
    }
    document
}

fn complete(path: &str, method: &str, operation: &mut Value) {
    // Handlers' names are unique only within their modules.
    let [module, name] = [&operation["tags"][0], &operation["operationId"]].map(Value::as_str);
    let suffix = if method == "head" { "_head" } else { "" };
    let id = format!("{}_{}{suffix}", module.unwrap_or(""), name.unwrap_or(""));
    operation["operationId"] = id.into();
    if !sign_in::is_public(path) {
        // A node may have no authentication, or know the caller by certificate.
        operation["security"] = json!([{"basic": []}, {"bearer": []}, {}]);
    }

    let names = path.split('/');
    let names = names.filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.map(|name| {
        let schema = match name {
            "partition" | "offset" => json!({"type": "integer", "minimum": 0, "examples": [0]}),
            "node" => json!({"type": "integer", "minimum": 0, "examples": [1]}),
            "topic" => json!({"type": "string", "examples": ["events"]}),
            _ => json!({"type": "string"}),
        };
        json!({"name": name, "in": "path", "required": true, "schema": schema})
    });
    let own = operation["parameters"].as_array().cloned();
    operation["parameters"] = in_path.chain(own.unwrap_or_default()).collect();

    let problem = json!({"schema": {"$ref": "#/components/schemas/Problem"}});
    operation["responses"]["default"] = json!({
        "description": "What went wrong, and what to do",
        "content": {"application/json": problem},
    });
    for response in operation["responses"].as_object_mut().into_iter().flatten() {
        if response.1["description"].as_str().is_none_or(str::is_empty) {
            response.1["description"] = "Success".into();
        }
        if let ("head", Some(response)) = (method, response.1.as_object_mut()) {
            response.remove("content");
        }
    }
}

// Records and their pages are written without serde, so these only describe them.

/// Bytes that are not text are in the field whose name ends in `_base64`, and the other is absent.
#[derive(ToSchema)]
#[expect(dead_code)]
pub struct Record {
    partition: PartitionIndex,
    offset: Offset,
    timestamp: Timestamp,
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    /// A name may be repeated.
    headers: Vec<RecordHeader>,
}

#[derive(ToSchema)]
#[expect(dead_code)]
pub struct RecordHeader {
    key: Option<String>,
    key_base64: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code)]
pub struct RecordPage {
    records: Vec<Record>,
    /// Continues the read, on any node.
    cursor: String,
    /// Whether each partition has been read to its end.
    caught_up: bool,
}

#[derive(ToSchema)]
#[expect(dead_code)]
pub struct LeasedPage {
    records: Vec<Record>,
    /// Commit it once the records are dealt with. Null if there is nothing to commit.
    lease: Option<String>,
    caught_up: bool,
    stuck: Option<Stuck>,
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code)]
pub struct Binary(String);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use actix_web::App;
    use actix_web::test::{TestRequest, call_service, init_service};

    use super::*;

    /// Actix cannot list its routes, so the paths come from the source, and each is tried with
    /// every method.
    #[actix_web::test]
    async fn every_route_is_described_and_nothing_else_is() {
        let app = init_service(App::new().configure(crate::http::routes)).await;
        let calls = include_str!("mod.rs").split("at(").skip(1);
        let paths = calls.filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
        let mut served = BTreeSet::new();
        for path in paths {
            for method in ["get", "head", "post", "put", "patch", "delete"] {
                let request = TestRequest::with_uri(&path.replace(['{', '}'], ""));
                let request = request.method(method.to_uppercase().parse().unwrap());
                if call_service(&app, request.to_request()).await.status() != 405 {
                    served.insert(format!("{method} {path}"));
                }
            }
        }
        let mut described = BTreeSet::new();
        for (path, item) in document()["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                assert!(operation["summary"].is_string(), "{method} {path}");
                described.insert(format!("{method} {path}"));
            }
        }
        let odd = Vec::from_iter(served.symmetric_difference(&described));
        assert!(odd.is_empty(), "see #[utoipa::path] and `Api` for {odd:?}");
    }

    #[test]
    fn every_schema_that_is_referred_to_is_there() {
        let document = document();
        for rest in document.to_string().split("#/components/schemas/").skip(1) {
            let name = rest.split('"').next().unwrap();
            assert!(
                document["components"]["schemas"][name].is_object(),
                "{name}"
            );
        }
    }
}
