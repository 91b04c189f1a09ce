//! The request path as far as a decoded request, with no broker behind it. For the fuzzer.

use super::api::APIS;
use super::inbox::Inbox;
use super::run::Run;
use crate::broker::Admission;
use crate::config::Settings;

/// The key and version of everything that is served.
pub fn served() -> impl Iterator<Item = (i16, i16)> {
    APIS.iter()
        .flat_map(|api| (api.versions.min..=api.versions.max).map(|version| (api.key, version)))
}

/// How many of a connection's requests are decoded before it ends, or would be closed.
pub async fn requests(sent: &[u8], settings: &Settings, admission: &Admission) -> usize {
    let (mut inbox, mut run, mut count) = (Inbox::new(sent), Run::default(), 0);
    while let Ok(Some(frame)) = inbox.next(&mut run, settings, admission).await
        && (frame.api.parse)(frame.bytes, frame.version).is_ok()
    {
        count += 1;
    }
    count
}
