//! The two pages that Prometheus scrapes.
//!
//! To add to either, have the broker gather the figures, and return more [`Family`]s from the
//! page's `families`. A label that users choose goes through a [`Quota`].

mod cluster;
mod groups;
mod node;
mod queues;
mod quota;

use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use tokio::sync::Semaphore;

use self::quota::Quota;
use super::caller::Caller;
use super::offload::{self, Work};
use super::query::Query;
use super::{Failure, Reply, transfer};
use crate::telemetry::{Family, render_metrics};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The cluster's figures can be large, and no lease covers them until they are a page.
static SURVEYS: Semaphore = Semaphore::const_new(1);

fn pieces(families: Vec<Family>) -> Vec<Bytes> {
    Vec::from_iter(families.into_iter().map(|family| family.into_text().into()))
}

/// This node's metrics, for Prometheus
// Waits for no turn and no lease, since an overloaded node is the one that must be scraped.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String)))]
pub async fn of_node(caller: Result<Caller, Failure>) -> actix_web::Result<HttpResponse> {
    let caller = match caller {
        // It has no cluster to tell of yet, only its process.
        Err(failure) if failure.problem.code == "joining" => None,
        caller => Some(caller?),
    };
    let broker = caller.as_ref().map(|caller| caller.broker.clone());
    let render = move || {
        let mut page = Vec::new();
        if let Some(Caller { broker, who, .. }) = caller {
            let limit = broker.settings().metrics_limit;
            page = pieces(node::families(&broker.node_figures(&who)?, limit));
        }
        page.push(render_metrics().into());
        Ok::<_, Failure>(page)
    };
    let page = actix_web::web::block(render).await??;
    let mut reply = HttpResponse::Ok();
    reply.content_type(CONTENT_TYPE);
    Ok(match broker {
        Some(broker) => reply.body(transfer::charged(&broker, page)),
        None => reply.body(page.concat()),
    })
}

/// The cluster's topics, partitions and groups, under kafka_exporter's names
#[utoipa::path(
    get,
    path = "/metrics/cluster",
    params(("if_controller" = Option<bool>, Query,
        description = "Every node but the controller answers with an empty page")),
    responses((status = 200, body = String)),
)]
pub async fn of_cluster(caller: Caller, request: HttpRequest) -> Reply {
    let query = Query::of(&request, &["if_controller"])?;
    let Caller { broker, who, .. } = caller;
    let mut page = Vec::new();
    if query.parsed("if_controller")? != Some(true) || broker.is_controller(&who)? {
        let _turn = SURVEYS.acquire().await;
        let figures = broker.cluster_figures(&who).await?;
        let limit = broker.settings().metrics_limit;
        let render = move || Ok(pieces(cluster::families(&figures, limit)));
        page = offload::run(Work::Plain(usize::MAX), render).await?;
    }
    let body = transfer::charged(&broker, page);
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(body))
}
