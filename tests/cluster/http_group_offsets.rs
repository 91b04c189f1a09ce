//! Where a poll begins when the group has no offset, or one that is outside the log.

use serde_json::json;

use crate::group_room::commit_by_kafka;
use crate::http_api::write;
use crate::http_groups::{commit, describe, filled, poll, post, values};
use crate::kafka::wire::Wire;

#[test]
fn a_group_that_began_at_the_end_reads_all_of_a_partition_that_is_added_later() {
    let cluster = filled(1, 1, 2);
    let node = cluster.node(1);
    let grow = |total: u32| {
        let more = json!({"total": total}).to_string();
        node.post("/v1/topics/t/partitions", more).expect(200);
        let value = format!("early in {}", total - 1);
        write(node, [json!({"value": value, "partition": total - 1})]);
    };
    grow(2);
    assert!(values(&poll(node, json!({"from": "end"}))).is_empty());
    grow(3);
    assert_eq!(values(&poll(node, json!({"from": "end"}))), ["early in 2"]);
}

#[test]
fn an_offset_of_minus_one_is_no_offset() {
    let cluster = filled(1, 1, 2);
    let node = cluster.node(1);
    assert_eq!(commit_by_kafka(&mut Wire::to(node), "g", 1, -1, ""), None);
    assert_eq!(describe(&cluster)["partitions"], json!([]));
    let page = poll(node, json!({}));
    assert_eq!(values(&page), ["00", "01"]);
    commit(node, &page).expect(200);
}

#[test]
fn a_partition_that_retention_has_passed_is_named_while_the_others_go_on() {
    let cluster = filled(1, 3, 3);
    let node = cluster.node(1);
    post(node, "seek", json!({"topic": "t", "to": "start"})).expect(200);
    for partition in [1, 2] {
        let path = format!("/v1/topics/t/partitions/{partition}/records?before=2");
        node.delete(&path).expect(200);
    }
    let page = poll(node, json!({"limit": 2}));
    assert_eq!(values(&page), ["00", "01"]);
    assert_eq!(page["stuck"]["partitions"], json!([1, 2]));
    commit(node, &page).expect(200);

    let ran = cluster.cli(&["consume", "t", "-g", "g", "-e"], b"");
    assert_eq!((ran.code, &*ran.text()), (Some(1), "02\n"));
    assert!(
        ran.stderr
            .starts_with("warning: partition 1: offset 0 is gone"),
        "{ran:?}"
    );

    for partition in [1, 2] {
        let problem = post(node, "poll", json!({"topic": "t"})).expect(410).json();
        let command = problem["hint"].as_str().unwrap().split('`').nth(1).unwrap();
        let words = Vec::from_iter(command.split(' ').skip(1));
        cluster.cli(&words, b"").success();
        let page = poll(node, json!({}));
        assert_eq!(values(&page), [format!("{partition}2")]);
        assert_eq!(page["caught_up"], partition == 2);
        commit(node, &page).expect(200);
    }
}
