//! Logs, on stderr.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use crate::config::{LogFormat, Logging};

/// The HTTP server reports each of its threads at `info`, and each client that it cuts off as an
/// error, which buries what the node says.
const QUIET_LIBRARIES: &str = "actix_server=warn,actix_http=off";

pub fn install(logging: &Logging) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(format!("{QUIET_LIBRARIES},{}", logging.filter))?;
    // Reporting a failed write to stderr on stderr would panic.
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .log_internal_errors(false);
    let installed = match logging.format {
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
        LogFormat::Text => {
            let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            logs.with_ansi(colour).try_init()
        }
    };
    installed.map_err(|error| anyhow::anyhow!("cannot set up logging: {error}"))
}
