//! Kafka's requests, from a connection's bytes to their decoding. If the first byte is even the
//! rest is the connection's, and otherwise it is one request without its length.

use std::sync::LazyLock;

use kafka_protocol::messages::ApiKey;
use plait::broker::Admission;
use plait::config::Settings;
use plait::kafka::dry_run;
use rand::prelude::*;

use crate::{Target, finish, sized};

pub const TARGET: Target = Target {
    name: "kafka",
    seeds,
    run,
};

/// A request of every version of every API, each the one with the most elements among some tries.
/// An array of one is counted by a 1 or a 2, and an empty one by a 0 or a 1.
pub fn samples() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = StdRng::seed_from_u64(0);
    dry_run::served().filter_map(move |(key, version)| {
        let is_flexible = ApiKey::try_from(key)
            .unwrap()
            .request_header_version(version)
            > 1;
        let mut head = [key, version, 0, 7, 0].map(i16::to_be_bytes).concat();
        head.extend(is_flexible.then_some(0));
        let digits: &[u8] = if is_flexible {
            &[0, 1, 1, 2]
        } else {
            &[0, 0, 0, 0, 0, 1]
        };
        let decodes = |request: &[u8]| run(&[&[1], request].concat());
        let tries = (0..200).map(|_| {
            let body = (0..200).map(|_| *digits.choose(&mut rng).unwrap());
            Vec::from_iter(head.iter().copied().chain(body))
        });
        let sound = tries.filter(|request| decodes(request)).take(4);
        let trimmed = sound.map(|mut request| {
            let lengths = Vec::from_iter(0..request.len());
            request.truncate(lengths.partition_point(|&length| !decodes(&request[..length])));
            request
        });
        trimmed.max_by_key(Vec::len)
    })
}

fn seeds() -> Vec<Vec<u8>> {
    let requests = crate::node::requests();
    let connection = [
        vec![0],
        requests.iter().take(3).flat_map(|one| sized(one)).collect(),
    ]
    .concat();
    let alone = samples()
        .chain(requests)
        .map(|request| [vec![1], request].concat());
    alone.chain([connection]).collect()
}

fn run(input: &[u8]) -> bool {
    static NODE: LazyLock<(Settings, Admission)> =
        LazyLock::new(|| (Settings::default(), Admission::new(256 << 20, 1)));
    let sent = match input {
        [] => return false,
        [mode, sent @ ..] if mode % 2 == 0 => sent.to_vec(),
        [_, request @ ..] => sized(request),
    };
    finish(dry_run::requests(&sent, &NODE.0, &NODE.1)) > 0
}
