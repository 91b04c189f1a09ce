//! Finds the text of each setting, and remembers where it was written.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command};

use super::declared::{DECLARATIONS, Declaration};
use super::{Error, Written};

const FILE_VARIABLE: &str = "PLAIT_CONFIG";

/// The settings on the command line, as typed.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    file: Option<PathBuf>,
    given: BTreeMap<&'static str, String>,
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let file = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .help("A TOML file of settings");
        command.arg(file).args(DECLARATIONS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn flag(setting: &Declaration) -> Arg {
    let flag = Arg::new(setting.name)
        .long(setting.flag())
        .value_name(setting.placeholder)
        .allow_negative_numbers(true)
        .help(match setting.default {
            "" => setting.help.to_owned(),
            default => format!("{} [default: {default}]", setting.help),
        });
    if setting.is_switch() {
        return flag.num_args(0..=1).default_missing_value("true");
    }
    flag
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = DECLARATIONS.iter().filter_map(|setting| {
            Some((
                setting.name,
                matches.get_one::<String>(setting.name)?.clone(),
            ))
        });
        Ok(Self {
            file: matches.get_one("config").cloned(),
            given: given.collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

struct Given {
    text: String,
    origin: String,
}

/// For each setting that was given, the text that wins.
#[derive(Default)]
pub struct Sources(BTreeMap<&'static str, Given>);

impl Sources {
    pub fn gather(
        flags: &Flags,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        let variables: BTreeMap<_, _> = environment
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .filter(|(name, value)| name.starts_with("PLAIT_") && !value.is_empty())
            .collect();
        let mut sources = Self::default();
        let named_file = variables.get(FILE_VARIABLE).map(Path::new);
        if let Some(path) = flags.file.as_deref().or(named_file) {
            sources.add_file(path)?;
        }
        for (name, value) in variables {
            sources.add_variable(name, value)?;
        }
        for setting in DECLARATIONS {
            if let Some(text) = flags.given.get(setting.name) {
                sources.add(setting, text.clone(), format!("--{}", setting.flag()));
            }
        }
        Ok(sources)
    }

    pub fn value<T>(
        &self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let given = self.0.get(name);
        let (text, origin) = given.map_or((default, name), |given| (&given.text, &given.origin));
        // DescribeConfigs shows every setting, and an error quotes it.
        if text.contains("-----BEGIN") {
            return Err(Error(format!(
                "{origin} takes the path of a file, not what is in it"
            )));
        }
        parse(text.trim()).map_err(|why| Error(format!("{origin} cannot be {text:?}: {why}")))
    }

    pub fn written(&self) -> Vec<Written> {
        let each = DECLARATIONS.iter().map(|setting| {
            let given = self.0.get(setting.name);
            Written {
                name: setting.name,
                help: setting.help,
                text: given.map_or(setting.default, |it| it.text.trim()).into(),
                is_given: given.is_some(),
            }
        });
        each.collect()
    }

    fn add(&mut self, setting: &Declaration, text: String, origin: String) {
        self.0.insert(setting.name, Given { text, origin });
    }

    fn add_variable(&mut self, name: String, value: OsString) -> Result<(), Error> {
        if let Some(setting) = DECLARATIONS.iter().find(|known| known.variable() == name) {
            let text = value.into_string();
            let text = text.map_err(|_| Error(format!("{name} is not valid UTF-8")))?;
            self.add(setting, text, name);
            return Ok(());
        }
        // The prefix is not ours alone: Kubernetes sets PLAIT_PORT and more for a service of that
        // name. So only what looks like a slip of the finger is refused.
        let mut known = DECLARATIONS.iter().map(Declaration::variable);
        match known.find(|known| strsim::damerau_levenshtein(known, &name) <= 2) {
            Some(known) => Err(Error(format!(
                "{name} is not a setting; did you mean {known}?"
            ))),
            None => Ok(()),
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let file = path.display();
        let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => Error(format!("{file} must be saved as UTF-8")),
            _ => Error(format!("cannot read {file}: {error}")),
        })?;
        let table: BTreeMap<toml::Spanned<String>, toml::Value> = toml::from_str(&text)
            .map_err(|error| Error(format!("{file}: {}", error.to_string().trim_end())))?;
        for (key, value) in table {
            let before = text.bytes().take(key.span().start);
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            let key = key.into_inner();
            let origin = format!("{file}, line {line}: {}", key.escape_debug());
            if value.is_table() {
                return Err(Error(format!(
                    "{origin} is a section, but settings all go at the top level"
                )));
            }
            let Some(setting) = DECLARATIONS.iter().find(|known| known.name == key) else {
                let advice = match nearest(&key, DECLARATIONS.iter().map(|known| known.name)) {
                    Some(known) => format!("did you mean {known}?"),
                    None => "`plait serve --help` lists them".to_owned(),
                };
                return Err(Error(format!("{origin} is not a setting; {advice}")));
            };
            let text = match value {
                toml::Value::Array(items) if setting.is_list() => {
                    Vec::from_iter(items.into_iter().map(spell)).join(",")
                }
                toml::Value::Array(_) => {
                    return Err(Error(format!("{origin} takes one value, not a list")));
                }
                // So that a folder of settings and certificates works wherever it is put.
                toml::Value::String(text) if setting.placeholder == "FILE" => beside(path, text),
                single => spell(single),
            };
            self.add(setting, text, origin);
        }
        Ok(())
    }
}

fn beside(settings_file: &Path, path: String) -> String {
    match settings_file.parent() {
        Some(folder) if !path.is_empty() && !path.starts_with("~/") => {
            folder.join(path).to_string_lossy().into()
        }
        _ => path,
    }
}

/// A value as it would be typed after a flag.
fn spell(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The name that was most likely meant, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The cost of comparing grows with the length, and no name is longer than this.
    let typed: String = typed
        .chars()
        .take(256)
        .flat_map(char::to_lowercase)
        .collect();
    let scored = known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, name), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.75).then_some(name)
}
