//! Finds the cluster that a command means. Flags come first, then variables, then the file, and at
//! each step an address comes before a profile.

use std::time::Duration;

use super::credentials::SignIn;
use super::file::{self, Profile, Profiles};
use crate::cli::Usage;
use crate::client::{Client, NodeUrl};

pub const DEFAULT_URL: &str = "http://127.0.0.1:8080";
const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(15);
const URL_VARIABLE: &str = "PLAIT_URL";
const PROFILE_VARIABLE: &str = "PLAIT_PROFILE";

#[derive(clap::Args, Clone, Default)]
pub struct Target {
    /// The HTTP address of a node, or several with commas [env: PLAIT_URL] [default: the
    /// profile's, or http://127.0.0.1:8080]
    #[arg(long, global = true, value_delimiter = ',')]
    pub(super) url: Vec<NodeUrl>,
    /// A cluster that was saved with `plait profile set` [env: PLAIT_PROFILE]
    #[arg(long, global = true, value_name = "NAME")]
    profile: Option<String>,
    /// How long to keep trying while the cluster is unavailable [default: 15s]
    #[arg(long, global = true, value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(super) retry_for: Option<Duration>,
    #[command(flatten)]
    pub(super) sign_in: SignIn,
}

impl Target {
    pub fn client(&self) -> anyhow::Result<Client> {
        let Profile {
            url,
            retry_for,
            sign_in,
        } = self.resolve()?;
        Client::signed_in(
            url,
            retry_for.unwrap_or(DEFAULT_RETRY_FOR),
            self.sign_in.resolve(sign_in)?,
        )
    }

    /// The first node that a command without these options would try.
    pub fn usual_url() -> Option<String> {
        Some(Self::default().resolve().ok()?.url.first()?.to_string())
    }

    fn resolve(&self) -> anyhow::Result<Profile> {
        let only = |url| Profile {
            url,
            retry_for: None,
            sign_in: SignIn::default(),
        };
        let named = |name: &str| anyhow::Ok(Profiles::read(&file::path()?)?.get(name)?.clone());
        let mut found = if let Some(name) = &self.profile {
            named(name)?
        } else if !self.url.is_empty() {
            only(Vec::new())
        } else if let Some(text) = variable(URL_VARIABLE) {
            let wrong = |why| Usage(format!("{URL_VARIABLE} cannot be {text:?}: {why}"));
            only(urls(&text).map_err(wrong)?)
        } else if let Some(name) = variable(PROFILE_VARIABLE) {
            named(&name)?
        } else {
            current()?.unwrap_or(only(urls(DEFAULT_URL).map_err(Usage)?))
        };
        if !self.url.is_empty() {
            found.url.clone_from(&self.url);
        }
        found.retry_for = self.retry_for.or(found.retry_for);
        Ok(found)
    }
}

fn current() -> anyhow::Result<Option<Profile>> {
    let Ok(path) = file::path() else {
        return Ok(None);
    };
    Ok(Profiles::read(&path)?.chosen(&path)?.cloned())
}

/// The variable that keeps the file's current profile from being used, if one does.
pub fn overriding_variable() -> Option<&'static str> {
    let mut both = [URL_VARIABLE, PROFILE_VARIABLE].into_iter();
    both.find(|name| variable(name).is_some())
}

pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

pub fn urls(text: &str) -> Result<Vec<NodeUrl>, String> {
    text.split(',').map(str::parse).collect()
}
