//! The admin that a node offers to a cluster that has none.

use anyhow::{Context, anyhow};

use crate::auth::{Secret, User};
use crate::config::{ADMIN_PASSWORD_VARIABLE, Security};

/// The file comes before the variable.
pub(super) fn read(security: &Security) -> anyhow::Result<Option<User>> {
    let variable = std::env::var_os(ADMIN_PASSWORD_VARIABLE).filter(|value| !value.is_empty());
    let (origin, bytes) = match (&security.admin_password_file, variable) {
        (Some(path), _) => (
            format!("{}, which is admin_password_file", path.display()),
            std::fs::read(path),
        ),
        (None, Some(value)) => (
            ADMIN_PASSWORD_VARIABLE.to_owned(),
            Ok(value.into_encoded_bytes()),
        ),
        (None, None) => return Ok(None),
    };
    let password = || {
        anyhow::ensure!(
            security.requires_auth,
            "it does nothing without auth = \"required\""
        );
        let password = Secret::from_file(&bytes?).map_err(|why| anyhow!(why))?;
        password.check_as_password()?;
        Ok(password)
    };
    let password = password().with_context(|| format!("cannot use {origin}"))?;
    User::check_name(&security.admin_user).context("cannot use admin_user")?;
    Ok(Some(User::new(&security.admin_user, true, Some(&password))))
}
