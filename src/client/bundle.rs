//! Records in bulk, without JSON: a line that lists runs of Kafka record batches, and then those.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{Offset, PartitionIndex};

pub const BUNDLE_TYPE: &str = "application/vnd.plait.batches";
/// Room to list every partition that a request can have records for.
const MOST_LINE_BYTES: usize = 4 << 20;

/// The first line of a bundle.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub runs: Vec<Run>,
    /// In a reply, as is `caught_up`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<bool>,
}

/// Whole batches of one partition, end to end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub partition: PartitionIndex,
    pub bytes: usize,
    /// In a reply, where the read began. The first batch may begin before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Offset>,
}

impl Manifest {
    pub fn to_line(&self) -> Bytes {
        let mut line = serde_json::to_vec(self).expect("documents serialise");
        line.push(b'\n');
        line.into()
    }
}

/// A bundle whose runs add up to its bytes.
pub struct Bundle {
    pub manifest: Manifest,
    batches: Bytes,
}

impl Bundle {
    pub fn parse(mut bytes: Bytes) -> Result<Self, String> {
        let end = memchr::memchr(b'\n', &bytes[..bytes.len().min(MOST_LINE_BYTES)]);
        let end = end.ok_or(r#"expected a line such as {"runs":[...]} before the batches"#)?;
        let manifest: Manifest = serde_json::from_slice(&bytes.split_to(end + 1))
            .map_err(|error| format!("in the line before the batches: {error}"))?;
        let listed = manifest.runs.iter().map(|run| run.bytes);
        let (listed, sent) = (listed.fold(0, usize::saturating_add), bytes.len());
        if listed != sent {
            return Err(format!("the runs list {listed} bytes, and {sent} follow"));
        }
        Ok(Self {
            manifest,
            batches: bytes,
        })
    }

    pub fn into_runs(mut self) -> impl Iterator<Item = (Run, Bytes)> {
        let runs = self.manifest.runs.into_iter();
        runs.map(move |run| (run, self.batches.split_to(run.bytes)))
    }
}
