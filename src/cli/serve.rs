//! `plait serve`.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};

use crate::drill::Vigil;
use crate::{config, node, telemetry};

/// How long a node that has lost its parent may take to stop by itself.
const ORPHAN_GRACE: Duration = Duration::from_secs(10);

/// Run one node
///
/// Each setting comes from its flag, else its variable (--data-dir is PLAIT_DATA_DIR), else the
/// file (data_dir), else its default.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait serve    # A cluster of one, with its data in ./plait-data
  plait serve --config node1.toml
  plait serve --node-id 2 --data-dir n2 --kafka-listen 127.0.0.1:9093 \\
      --http-listen 127.0.0.1:8081 --peer-listen 127.0.0.1:7071 \\
      --seeds 127.0.0.1:7070,127.0.0.1:7071,127.0.0.1:7072")]
pub struct Serve {
    #[command(flatten)]
    settings: config::Flags,
    /// Stop when stdin closes, which it does however the parent process ends
    #[arg(long, hide = true)]
    supervised: bool,
}

impl Serve {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        // SAFETY: no thread has been started yet.
        let vigil = unsafe { Vigil::take() };
        let (settings, mut logging) = config::load(&self.settings)?;
        if let Some(vigil) = vigil
            && !node::keep_vigil(vigil, &settings)?
        {
            return Ok(());
        }
        config::descriptors::prepare();
        if json {
            logging.format = config::LogFormat::Json;
        }
        telemetry::start(&logging)?;
        if self.supervised {
            std::thread::Builder::new()
                .name("parent".into())
                .spawn(stop_with_parent)?;
        }
        node::serve(settings)
    }
}

fn stop_with_parent() {
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    let _ = kill_process(getpid(), Signal::TERM);
    std::thread::sleep(ORPHAN_GRACE);
    let _ = kill_process(getpid(), Signal::KILL);
}
