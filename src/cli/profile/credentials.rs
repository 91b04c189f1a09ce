//! What a command signs in with. A secret is never a flag, which `ps` would show, and a profile
//! keeps only the path of one.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::target::variable;
use crate::auth::Secret;
use crate::cli::Usage;
use crate::client::Credentials;

const PASSWORD_VARIABLE: &str = "PLAIT_PASSWORD";
const TOKEN_VARIABLE: &str = "PLAIT_TOKEN";

#[derive(clap::Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// Sign in as this user [env: PLAIT_USER]
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user's password. Without it or PLAIT_PASSWORD, it is asked for
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Sign in with the token in this file, or in PLAIT_TOKEN
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "user")]
    token_file: Option<PathBuf>,
    /// The CA of the nodes' certificates, if the system does not trust it [env: PLAIT_CA_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A certificate to show to the nodes [env: PLAIT_CERT_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its key, if that is in another file [env: PLAIT_KEY_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl SignIn {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These, and of the others what does not belong to another caller than these name.
    pub fn or(self, mut others: Self) -> Self {
        if self.token_file.is_some() || self.user.is_some() && self.user != others.user {
            (others.user, others.password_file, others.token_file) = (None, None, None);
        }
        if self.cert_file.is_some() {
            others.key_file = None;
        }
        Self {
            user: self.user.or(others.user),
            password_file: self.password_file.or(others.password_file),
            token_file: self.token_file.or(others.token_file),
            ca_file: self.ca_file.or(others.ca_file),
            cert_file: self.cert_file.or(others.cert_file),
            key_file: self.key_file.or(others.key_file),
        }
    }

    /// For a profile, which is used from any folder.
    pub fn with_absolute_paths(mut self) -> std::io::Result<Self> {
        let files = [
            &mut self.password_file,
            &mut self.token_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
        ];
        for path in files.into_iter().flatten() {
            *path = std::path::absolute(&*path)?;
        }
        Ok(self)
    }

    /// Flags come first, then variables, then the profile.
    pub fn resolve(&self, profile: Self) -> anyhow::Result<Credentials> {
        let path = |name| variable(name).map(PathBuf::from);
        let variables = Self {
            user: variable("PLAIT_USER"),
            ca_file: path("PLAIT_CA_FILE"),
            cert_file: path("PLAIT_CERT_FILE"),
            key_file: path("PLAIT_KEY_FILE"),
            ..Self::default()
        };
        let found = self.clone().or(variables.or(profile));
        let names_caller = self.user.is_some() || self.token_file.is_some();
        let token = match (variable(TOKEN_VARIABLE), &found.token_file) {
            (Some(token), _) if !names_caller => Some(Secret::new(token.trim())),
            (_, file) => file.as_deref().map(read_secret).transpose()?,
        };
        let authorization = match (token, &found.user) {
            (Some(token), _) => Some(Credentials::bearer(&token)),
            (None, Some(user)) => {
                let password = match (variable(PASSWORD_VARIABLE), &found.password_file) {
                    (Some(password), _) if self.password_file.is_none() => Secret::new(password),
                    (_, Some(file)) => read_secret(file)?,
                    (_, None) => ask(&format!("Password for {user}: "))?,
                };
                Some(Credentials::basic(user, &password))
            }
            (None, None) if found.password_file.is_some() => {
                bail!(Usage("--password-file needs --user".into()))
            }
            (None, None) => None,
        };
        Ok(Credentials {
            authorization,
            cas: found.cas()?,
            identity: found.identity()?,
        })
    }

    fn cas(&self) -> anyhow::Result<Vec<reqwest::Certificate>> {
        let Some(path) = &self.ca_file else {
            return Ok(Vec::new());
        };
        let found = reqwest::Certificate::from_pem_bundle(&read_pem(path)?).ok();
        let found = found.filter(|found| !found.is_empty());
        found.with_context(|| {
            format!(
                "{} has no certificate in PEM, saved as UTF-8",
                path.display()
            )
        })
    }

    fn identity(&self) -> anyhow::Result<Option<reqwest::Identity>> {
        let Some(cert) = &self.cert_file else {
            anyhow::ensure!(
                self.key_file.is_none(),
                Usage("--key-file needs --cert-file".into())
            );
            return Ok(None);
        };
        let key = self.key_file.as_deref().map(read_pem).transpose()?;
        let both = [read_pem(cert)?, key.unwrap_or_default()].join(&b'\n');
        let why = "--cert-file and --key-file must have a certificate and its key in PEM, with no passphrase";
        reqwest::Identity::from_pem(&both)
            .ok()
            .context(why)
            .map(Some)
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = read(path)?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .to_vec())
}

fn read_secret(path: &Path) -> anyhow::Result<Secret> {
    Secret::from_file(&read(path)?)
        .map_err(|why| anyhow::anyhow!("cannot use {}: {why}", path.display()))
}

/// Asks on the terminal, which does not show what is typed.
pub fn ask(prompt: &str) -> anyhow::Result<Secret> {
    let unasked = format!("give the password in {PASSWORD_VARIABLE} or --password-file");
    anyhow::ensure!(std::io::stderr().is_terminal(), Usage(unasked));
    let terminal = console::Term::stderr();
    terminal.write_str(prompt)?;
    Ok(Secret::new(terminal.read_secure_line()?))
}
