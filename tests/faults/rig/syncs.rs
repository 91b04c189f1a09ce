//! Spoils the syncs of an unchanged `plait`, through a preloaded library.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Node, run};

pub struct Syncs {
    orders: TempDir,
}

impl Syncs {
    /// Takes effect when the nodes next start. Syncs work as usual until an order is given.
    pub fn intercept(nodes: &mut [Node]) -> Self {
        let orders = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let library = orders.path().join("syncs.so");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-xc", "-", "-o"]);
        run(compile.arg(&library), include_bytes!("syncs.c")).success();
        for node in nodes {
            let (library, orders) = (library.clone(), orders.path().to_owned());
            node.preparations.push(Box::new(move |command| {
                command.env("LD_PRELOAD", &library);
                command.env("SYNC_ORDERS", &orders);
            }));
        }
        Self { orders }
    }

    /// Each sync begins 10 ms late, so that a power cut nearly always finds one waiting.
    pub fn delay(&self) {
        self.order("delay");
    }

    /// Each sync reports success, and does nothing.
    pub fn skip(&self) {
        self.order("skip");
    }

    /// The journal's next sync fails. Later ones succeed, as on Linux, where they prove nothing.
    pub fn fail_once(&self) {
        self.order("fail");
    }

    fn order(&self, name: &str) {
        std::fs::write(self.orders.path().join(name), "").unwrap();
    }
}
