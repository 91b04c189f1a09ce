//! `profiles.toml`, which people also edit by hand.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::credentials::SignIn;
use crate::cli::Usage;
use crate::cli::replace::replace;
use crate::client::NodeUrl;
use crate::config::nearest;

const PREAMBLE: &str = "# `plait profile` rewrites this file, and does not keep comments.\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profiles {
    pub current: Option<String>,
    #[serde(default)]
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section with a url")]
pub struct Profile {
    #[serde(serialize_with = "write_urls", deserialize_with = "read_urls")]
    pub url: Vec<NodeUrl>,
    #[serde(serialize_with = "write_time", deserialize_with = "read_time")]
    #[serde(default)]
    pub retry_for: Option<Duration>,
    #[serde(default, skip_serializing_if = "SignIn::is_empty")]
    pub sign_in: SignIn,
}

pub fn path() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let folder = named
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".config")))
        .context("there is no folder for profiles; set HOME or XDG_CONFIG_HOME")?;
    Ok(folder.join("plait/profiles.toml"))
}

impl Profiles {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file = path.display();
        let text = match fs::read_to_string(path) {
            Ok(text) => text,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => String::new(),
                ErrorKind::InvalidData => bail!(Usage(format!("{file} must be saved as UTF-8"))),
                _ => bail!("cannot read {file}: {error}; with --url, it is not needed"),
            },
        };
        let parsed = toml::from_str(&text);
        Ok(parsed.map_err(|error| Usage(format!("{file}: {}", error.to_string().trim_end())))?)
    }

    /// Reads, changes and replaces the file. Edits take turns, and a reader never sees half of one.
    pub fn edit<T>(
        path: &Path,
        change: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Self, T)> {
        let failure = || format!("cannot write {}", path.display());
        let _turn = lock_folder(path).with_context(failure)?;
        let mut profiles = Self::read(path)?;
        let result = change(&mut profiles)?;
        let text = format!("{PREAMBLE}{}", toml::to_string(&profiles)?);
        // A link into someone's dotfiles stays a link.
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let mode = fs::metadata(&real).ok().map(|old| old.mode());
        replace(&real, &text, mode).with_context(failure)?;
        Ok((profiles, result))
    }

    /// The current profile. `path` is for the error, if the file names one that it lacks.
    pub fn chosen(&self, path: &Path) -> Result<Option<&Profile>, Usage> {
        let found = self.current.as_ref().map(|name| self.get(name)).transpose();
        found.map_err(|why| Usage(format!("{}: current: {why}", path.display())))
    }

    pub fn get(&self, name: &str) -> Result<&Profile, Usage> {
        self.profiles.get(name).ok_or_else(|| {
            let advice = match nearest(name, self.profiles.keys().map(String::as_str)) {
                Some(known) => format!("did you mean {known:?}?"),
                None => "`plait profile list` shows them".into(),
            };
            Usage(format!("there is no profile {name:?}; {advice}"))
        })
    }
}

fn lock_folder(path: &Path) -> std::io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

fn read_urls<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<NodeUrl>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a URL in quotes, or a list of them")]
    enum Written {
        Text(String),
        List(Vec<String>),
    }
    let text = match Written::deserialize(from)? {
        Written::Text(text) => text,
        Written::List(list) => list.join(","),
    };
    super::target::urls(&text).map_err(D::Error::custom)
}

fn write_urls<S: Serializer>(urls: &[NodeUrl], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(urls.iter().map(NodeUrl::to_string))
}

fn read_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let time = String::deserialize(from).ok();
    let time = time.and_then(|text| humantime::parse_duration(&text).ok());
    time.map(Some)
        .ok_or_else(|| D::Error::custom("expected a time with its unit, such as \"30s\""))
}

fn write_time<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| humantime::format_duration(time).to_string())
        .serialize(to)
}
