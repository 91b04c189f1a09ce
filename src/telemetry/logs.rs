//! Logs, on stderr, and the audit log.

use std::fs::File;
use std::io::{IsTerminal, stderr};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Context;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::{LogFormat, Logging};

/// The HTTP server reports each of its threads at `info`, and each client that it cuts off as an
/// error, which buries what the node says.
const QUIET_LIBRARIES: &str = "actix_server=warn,actix_http=off";

/// The target of the audit log's events, which `log_level` does not hide.
pub const AUDIT: &str = "plait::audit";

pub fn install(logging: &Logging) -> anyhow::Result<()> {
    let audit_level = if logging.audit_file.is_some() {
        "off"
    } else {
        "info"
    };
    let filter = format!("{QUIET_LIBRARIES},{},{AUDIT}={audit_level}", logging.filter);
    // Reporting a failed write to stderr on stderr would panic.
    let logs = fmt::layer().with_writer(stderr).log_internal_errors(false);
    let logs = match logging.format {
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
        LogFormat::Text => {
            let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            logs.with_ansi(colour).boxed()
        }
    };
    let mut layers = vec![logs.with_filter(EnvFilter::try_new(filter)?).boxed()];
    if let Some(path) = &logging.audit_file {
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path);
        let file =
            file.with_context(|| format!("cannot write {}, which is audit_file", path.display()))?;
        let audit = fmt::layer().with_writer(file).log_internal_errors(false);
        let only = Targets::new().with_target(AUDIT, tracing::Level::INFO);
        layers.push(audit.json().flatten_event(true).with_filter(only).boxed());
    }
    let installed = tracing_subscriber::registry().with(layers).try_init();
    installed.context("cannot set up logging")
}
