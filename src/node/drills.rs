//! Carries drills' messages as greetings, and waits out a drill's crash or freeze.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;

use super::enrolment::{Answer, Greeting};
use crate::config::Settings;
use crate::drill::{Courier, Vigil};
use crate::peer::greet;
use crate::replica::to_cbor;

pub(super) fn courier(_settings: &Settings) -> anyhow::Result<Courier> {
    Ok(Arc::new(|address, request| {
        let carry = async move {
            let answer = greet(&address, to_cbor(&Greeting::Drill(request))).await?;
            match minicbor::decode(&answer) {
                Ok(Answer::Drill(reply)) => Ok(reply),
                _ => Err(io::Error::other("the node is starting")),
            }
        };
        carry.boxed()
    }))
}

/// Blocks until the fault is over. Says whether this process is to go on and be the node.
pub fn keep_vigil(vigil: Vigil, settings: &Settings) -> anyhow::Result<bool> {
    Ok(vigil.keep(&courier(settings)?)?)
}
