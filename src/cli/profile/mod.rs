//! Which cluster a command talks to, and `plait profile`, which gives clusters names.

mod credentials;
mod file;
mod target;

use anyhow::{bail, ensure};
use serde_json::json;

pub use self::credentials::ask;
use self::file::{Profile, Profiles};
use self::target::DEFAULT_URL;
pub use self::target::Target;
use super::Usage;
use super::output::{self, cell, note, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the client options under a name, or change them. Only the paths of secrets are saved
    #[command(after_help = "\
Examples:
  plait profile set prod --url node1.example.com:8080,node2.example.com:8080
  plait profile set prod --retry-for 1m
  plait profile set prod --user ann --password-file ann.password --ca-file ca.pem")]
    Set {
        /// Letters, digits, '.', '_' and '-'
        #[arg(value_parser = name)]
        name: String,
    },
    /// Choose the profile for commands that name no cluster
    #[command(after_help = "Examples:\n  plait profile use prod\n  plait profile use --none")]
    Use {
        #[arg(required_unless_present = "none")]
        name: Option<String>,
        /// Go back to the local node
        #[arg(long, conflicts_with = "name")]
        none: bool,
    },
    /// List the profiles
    #[command(after_help = "Examples:\n  plait profile list")]
    List,
    /// Forget a profile. Its cluster is not touched
    #[command(after_help = "Examples:\n  plait profile delete prod")]
    Delete { name: String },
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    match !text.is_empty() && text.chars().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("use only letters, digits, '.', '_' and '-'"),
    }
}

impl Command {
    pub fn run(self, target: Target, json: bool) -> anyhow::Result<()> {
        let path = file::path()?;
        let (profiles, done) = match self {
            Self::List => (Profiles::read(&path)?, None),
            Self::Set { name } => Profiles::edit(&path, |all| set(all, name, target).map(Some))?,
            Self::Use { name, .. } => Profiles::edit(&path, |all| choose(all, name).map(Some))?,
            Self::Delete { name } => Profiles::edit(&path, |all| delete(all, name).map(Some))?,
        };
        if let Err(stale) = profiles.chosen(&path) {
            note(format_args!("warning: {stale}"));
        }
        if json {
            return output::json(&json!({
                "file": path.to_string_lossy(),
                "current": profiles.current,
                "profiles": profiles.profiles,
            }));
        }
        if done.is_none() && profiles.profiles.is_empty() {
            note("There are no profiles. `plait profile set NAME --url URL` saves one.");
            return Ok(());
        }
        output::line(done.unwrap_or_else(|| list(&profiles)))
    }
}

fn set(all: &mut Profiles, name: String, target: Target) -> anyhow::Result<String> {
    let old = all.profiles.remove(&name);
    let retry_for = target.retry_for;
    let url = match (target.url, &old) {
        (url, _) if !url.is_empty() => url,
        (_, Some(old)) => {
            let idle = Usage("say what to change, with --url or another client option".into());
            ensure!(retry_for.is_some() || !target.sign_in.is_empty(), idle);
            old.url.clone()
        }
        (_, None) => bail!(Usage("a new profile needs --url".into())),
    };
    let done = match old {
        Some(_) => format!("Changed profile {name}."),
        None => format!("Saved profile {name}. `plait profile use {name}` makes it the default."),
    };
    let retry_for = retry_for.or(old.as_ref().and_then(|old| old.retry_for));
    let sign_in = target
        .sign_in
        .with_absolute_paths()?
        .or(old.map(|old| old.sign_in).unwrap_or_default());
    all.profiles.insert(
        name,
        Profile {
            url,
            retry_for,
            sign_in,
        },
    );
    Ok(done)
}

fn choose(all: &mut Profiles, name: Option<String>) -> anyhow::Result<String> {
    let done = match &name {
        Some(name) => format!("Commands now go to {name}: {}.", cell(&all.get(name)?.url)),
        None => format!("Commands now go to the local node: {DEFAULT_URL}."),
    };
    all.current = name;
    if let Some(variable) = target::overriding_variable() {
        note(format_args!(
            "warning: {variable} is set, and wins for as long as it is"
        ));
    }
    Ok(done)
}

fn delete(all: &mut Profiles, name: String) -> anyhow::Result<String> {
    all.get(&name)?;
    all.profiles.remove(&name);
    Ok(match all.current.take_if(|current| *current == name) {
        Some(_) => format!("Deleted profile {name}. Commands now go to the local node."),
        None => format!("Deleted profile {name}."),
    })
}

fn list(all: &Profiles) -> String {
    let rows = all.profiles.iter().map(|(name, profile)| {
        [
            name.clone(),
            cell((all.current.as_ref() == Some(name)).then_some("yes")),
            cell(&profile.url),
            cell(profile.retry_for.map(humantime::format_duration)),
        ]
    });
    table(["NAME", "CURRENT", "URL", "RETRY-FOR"], rows)
}
