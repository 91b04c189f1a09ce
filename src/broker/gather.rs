//! Fetches from partitions wherever they are led, with one call to each node.

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::calls::Call;
use super::fetch::{Allowance, Wanted};
use super::routing::{PATIENCE, RETRY, no_leader};
use super::{Broker, Error, Fetched};
use crate::ids::NodeId;

/// The length of each partition's records, which follow the reply in order.
pub(super) type Listing = Vec<Result<(Fetched, usize), Error>>;

impl Broker {
    pub(super) async fn fetch_anywhere(
        &self,
        wanted: &[Result<Wanted, Error>],
        mut allowance: Allowance,
    ) -> Vec<Result<Fetched, Error>> {
        let deadline = Instant::now() + PATIENCE;
        let unread = |wanted: &Result<_, _>| Err(wanted.clone().err().unwrap_or_else(no_leader));
        let mut results: Vec<Result<Fetched, Error>> = wanted.iter().map(unread).collect();
        let is_open =
            |result: &Result<_, Error>| result.as_ref().is_err_and(Error::calls_for_another_leader);
        loop {
            let news = self.hosted.site.leaders.changed();
            // In the order that the caller first names them, since the first is served first.
            let mut by_node = Vec::<(NodeId, (Vec<usize>, Vec<Wanted>))>::new();
            for (place, wanted) in wanted.iter().enumerate() {
                if is_open(&results[place])
                    && let Ok(wanted) = wanted
                    && let Some(leader) = self.leader(wanted.group)
                {
                    match by_node.iter_mut().find(|(node, _)| *node == leader.node) {
                        Some((_, share)) => share.extend([(place, *wanted)]),
                        None => by_node.push((leader.node, (vec![place], vec![*wanted]))),
                    }
                }
            }
            for (node, (places, wanted)) in by_node {
                let fetched = self.fetch_from(node, wanted, allowance).await;
                let fetched = fetched.unwrap_or_else(|error| vec![Err(error); places.len()]);
                for (place, result) in places.into_iter().zip(fetched) {
                    allowance.spend(&result);
                    results[place] = match result {
                        Err(Error::NotLeader(_)) => Err(no_leader()),
                        result => result,
                    };
                }
            }
            let retry_at = Instant::now() + RETRY;
            if !results.iter().any(is_open) || retry_at >= deadline {
                return results;
            }
            let _ = timeout_at(retry_at, news).await;
        }
    }

    async fn fetch_from(
        &self,
        node: NodeId,
        wanted: Vec<Wanted>,
        allowance: Allowance,
    ) -> Result<Vec<Result<Fetched, Error>>, Error> {
        if node == self.node() {
            let wanted = Vec::from_iter(wanted.into_iter().map(Ok));
            return Ok(self.fetch_here(&wanted, allowance).await);
        }
        let call = Call::Fetch { wanted, allowance };
        let (listing, mut records): (Listing, _) = self.call(node, call, Vec::new()).await?;
        let results = listing.into_iter().map(|listed| {
            let (mut fetched, size_bytes) = listed?;
            if size_bytes > records.len() {
                let why = format!("node {node} sent fewer records than it listed");
                return Err(Error::Unavailable(why));
            }
            let run = (size_bytes > 0).then(|| records.split_to(size_bytes));
            fetched.records.extend(run);
            Ok(fetched)
        });
        Ok(results.collect())
    }

    pub(super) async fn fetch_for_peer(
        &self,
        wanted: Vec<Wanted>,
        allowance: Allowance,
    ) -> (Listing, Vec<Bytes>) {
        let wanted = Vec::from_iter(wanted.into_iter().map(Ok));
        let results = self.fetch_here(&wanted, allowance).await;
        let mut records = Vec::new();
        let listing = results.into_iter().map(|result| {
            let mut fetched = result?;
            let size_bytes = fetched.size_bytes();
            records.append(&mut fetched.records);
            Ok((fetched, size_bytes))
        });
        (listing.collect(), records)
    }
}
