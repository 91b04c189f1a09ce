//! The console's files, and the table of partitions that it draws. A browser tries the console
//! itself, in `tests/interop`.

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Reply, request, wait_until};

fn get(node: &Node, path: &str) -> Reply {
    request("GET", &node.url(path), &[], b"").unwrap()
}

#[test]
fn the_console_is_served_under_a_strict_policy() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let page = get(node, "/").expect(200);
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    assert!(page.text().contains("console/main.js"));
    let script = get(node, "/console/main.js").expect(200);
    assert_eq!(script.body, include_str!("../../console/main.js"));
    assert_eq!(
        script.headers["content-type"],
        "text/javascript; charset=utf-8"
    );
    for path in ["/console/package.json", "/console/..%2FCargo.toml"] {
        assert_eq!(get(node, path).expect(404).json()["code"], "unknown_path");
    }
}

#[test]
fn the_table_of_partitions_follows_writes_and_a_failover() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 3);
    cluster.wait_until_healthy();
    let node = cluster.node(1);
    for partition in [0, 2, 2] {
        let url = node.url(&format!("/v1/topics/t/records?partition={partition}"));
        request("POST", &url, &[], b"value").unwrap().expect(200);
    }
    let table = |query: &str| {
        get(node, &format!("/v1/partitions{query}"))
            .expect(200)
            .json()
    };
    let column = |name: &str| table("")["topics"][0][name].take();
    wait_until("the ends", || column("end_offsets") == json!([1, 0, 2]));
    assert_eq!(table("")["node"], 1);
    assert_eq!(table("?offsets=false")["topics"][0].get("size_bytes"), None);
    wait_until("each preferred replica to lead", || {
        column("leaders") == column("preferred") && column("lagging") == json!([0, 0, 0])
    });

    cluster.node(2).kill();
    let is_survivor = |leader: &Value| leader == 1 || leader == 3;
    wait_until("the failover", || {
        let leaders = column("leaders");
        leaders.as_array().unwrap().iter().all(is_survivor)
            && column("lagging") == json!([1, 1, 1])
            && column("end_offsets") == json!([1, 0, 2])
    });

    cluster.node(3).kill();
    let unknown = json!([null, null, null]);
    wait_until("the loss of the majority", || {
        column("leaders") == unknown && column("end_offsets") == unknown
    });
}
