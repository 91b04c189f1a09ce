//! A dead-letter topic and a redrive write only where their user may.

use serde_json::{Value, json};

use super::rig::{Secured, basic};
use crate::harness::wait_for;

#[test]
fn dead_letters_and_redrives_write_only_where_their_user_may() {
    let secured = Secured::plain(&[]);
    secured.add_user(
        "worker",
        &[
            "allow read group",
            "allow read topic",
            "allow alter_configs group",
        ],
    );
    secured.add_user("outsider", &["allow read group"]);
    for name in ["t", "vault"] {
        secured
            .admin("POST /v1/topics", json!({"name": name}))
            .expect(201);
    }
    secured
        .admin("POST /v1/topics/t/records", json!(1))
        .expect(200);
    let ask = |user, action, body: Value| {
        secured.request(
            &basic(user),
            &format!("POST /v1/queues/q/{action}"),
            &body.to_string(),
        )
    };
    let shows = |holds: fn(&Value) -> bool| {
        wait_for("the queue", || {
            let queue = secured
                .request(&basic("admin"), "GET /v1/queues/q", "")
                .json();
            holds(&queue).then_some(()).ok_or(queue)
        })
    };
    let page = ask("worker", "receive", json!({"topic": "t"}))
        .expect(200)
        .json();
    let receipts = json!({"receipts": [page["records"][0]["receipt"]]});
    ask("outsider", "reject", receipts.clone()).expect(403);
    ask("worker", "reject", receipts).expect(200);
    shows(|queue| {
        queue["problem"].to_string().contains("may not write topic") && queue["dying"] == 1
    });
    // The cause names a user and a topic, so it is not for everyone who may describe the queue.
    let problem = wait_for("the problem", || {
        let queue = secured
            .request(&basic("outsider"), "GET /v1/queues/q", "")
            .json();
        let problem = queue["problem"].as_str().map(str::to_owned);
        problem.ok_or(queue)
    });
    assert!(problem.contains("cannot be written"), "{problem}");
    assert!(
        !problem.contains("worker") && !problem.contains("q.dlq"),
        "{problem}"
    );
    secured
        .request(&basic("admin"), "GET /v1/topics/q.dlq", "")
        .expect(404);

    let grave = |topic| json!({"config": {"errors.deadletterqueue.topic.name": topic}});
    ask("worker", "config", grave("vault")).expect(403);
    ask("admin", "config", grave("graves")).expect(200);
    shows(|queue| queue["dead_letters"] == 1 && queue["problem"].is_null());
    ask("worker", "redrive", json!({})).expect(403);

    // A letter that is made up leads to no topic but the queue's own, even for an admin.
    let facts = [("group", "q"), ("topic", "vault"), ("partition", "0")];
    let headers =
        facts.map(|(name, value)| json!({"key": format!("__dlq.errors.{name}"), "value": value}));
    let forged = json!({"value": "forged", "headers": headers});
    secured
        .admin("POST /v1/topics/graves/records/batch", forged)
        .expect(200);
    let step = ask("admin", "redrive", json!({})).expect(200).json();
    assert_eq!(
        step,
        json!({"redriven": 1, "skipped": 1, "read": 2, "remaining": 0})
    );
    let vault = secured.request(&basic("admin"), "GET /v1/topics/vault/records", "");
    assert_eq!(vault.json()["records"], json!([]));
}
