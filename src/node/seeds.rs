//! Seeds that are DNS names. A name is looked up afresh each time, and may stand for many nodes.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::cluster::founding::Reply;

/// Bounds the connections that one name can cause.
const MOST_ADDRESSES: usize = 16;

/// The addresses to ask for a seed. One host's name is left as it is, since dialling resolves it.
pub(super) async fn expand(seed: &str) -> Vec<String> {
    let found = tokio::net::lookup_host(seed).await;
    spread(seed, found.into_iter().flatten().collect())
}

fn spread(seed: &str, found: BTreeSet<SocketAddr>) -> Vec<String> {
    let v4 = found.iter().filter(|address| address.is_ipv4()).count();
    match v4.max(found.len() - v4) {
        ..=1 => vec![seed.to_owned()],
        _ => Vec::from_iter(found.iter().take(MOST_ADDRESSES).map(ToString::to_string)),
    }
}

/// What the nodes behind one seed say to a node that would found a cluster. Each might take the
/// seed for itself and found one alone, so several blank ones say nothing.
pub(super) fn speak_as_one(
    replies: impl IntoIterator<Item = Reply>,
) -> Result<Option<Reply>, &'static str> {
    let (mut blank, mut nodes) = (None, BTreeSet::new());
    for reply in replies {
        let Reply::Blank { member, .. } = &reply else {
            return Ok(Some(reply));
        };
        nodes.insert(member.incarnation);
        blank.get_or_insert(reply);
    }
    match nodes.len() {
        ..=1 => Ok(blank),
        _ => Err(
            "names several nodes and none is in a cluster yet; to found one, list each \
                  founder by a name of its own",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::founding::Charter;
    use crate::ids::{ClusterId, Incarnation};
    use crate::node::identity::DataDir;

    #[test]
    fn only_a_name_of_several_hosts_is_spread() {
        let of =
            |found: &[&str]| spread("name:1", found.iter().flat_map(|it| it.parse()).collect());
        assert_eq!(of(&[]), ["name:1"]);
        assert_eq!(of(&["127.0.0.1:1", "[::1]:1"]), ["name:1"]);
        assert_eq!(
            of(&["127.0.0.2:1", "127.0.0.1:1"]),
            ["127.0.0.1:1", "127.0.0.2:1"]
        );
    }

    #[test]
    fn a_name_of_several_nodes_leads_to_their_cluster_but_founds_none() {
        let folder = tempfile::tempdir().unwrap();
        let settings = crate::config::Settings {
            data_dir: folder.path().into(),
            ..Default::default()
        };
        let member = DataDir::open(&settings).unwrap().member(&settings);
        let blank = |incarnation| Reply::Blank {
            member: crate::cluster::Member {
                incarnation: Incarnation(incarnation),
                ..member.clone()
            },
            seeds: Vec::new(),
            vote: None,
        };
        let joined = Reply::member(Charter {
            cluster: ClusterId::default(),
            founders: Vec::new(),
        });
        assert!(matches!(
            speak_as_one([blank(1), blank(1)]),
            Ok(Some(Reply::Blank { .. }))
        ));
        assert!(speak_as_one([blank(1), blank(2)]).is_err());
        let among_blanks = speak_as_one([blank(1), blank(2), joined]);
        assert!(matches!(among_blanks, Ok(Some(Reply::Member(_)))));
    }
}
