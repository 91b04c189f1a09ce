//! Changing settings, and the rules that span more than one of them.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::{Given, Kind, SETTINGS, Setting, Support, TopicSettings, items};

/// Edits that take effect together or not at all.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Alteration {
    #[n(0)]
    pub edits: Vec<(String, Edit)>,
    /// Whether every setting that is not named returns to its default.
    #[n(1)]
    pub replaces_all: bool,
    #[n(2)]
    pub validate_only: bool,
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum Edit {
    #[n(0)]
    Set(#[n(0)] String),
    /// Returns the setting to its default.
    #[n(1)]
    Unset,
    /// Adds to a list.
    #[n(2)]
    Append(#[n(0)] String),
    /// Takes from a list.
    #[n(3)]
    Subtract(#[n(0)] String),
}

/// Whose settings are altered.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A topic's, over these cluster-wide defaults.
    Topic(&'a Given),
    Cluster,
}

impl Alteration {
    pub fn setting(values: impl IntoIterator<Item = (String, String)>) -> Self {
        let edits = values.into_iter();
        Self {
            edits: Vec::from_iter(edits.map(|(name, value)| (name, Edit::Set(value)))),
            ..Default::default()
        }
    }

    /// What `given` becomes, or why it may not.
    pub(in crate::cluster) fn of(&self, given: &Given, scope: Scope) -> Result<Given, String> {
        let none = Given::new();
        let mut altered = if self.replaces_all { &none } else { given }.clone();
        let beneath = match scope {
            Scope::Topic(defaults) => defaults,
            Scope::Cluster => &none,
        };
        let mut named = BTreeSet::new();
        for (name, edit) in &self.edits {
            let setting = find(name, scope)?;
            if !named.insert(setting.name) {
                return Err(format!("{name} is given twice"));
            }
            let (current, _) = setting.resolve(&altered, beneath);
            let is_list = matches!(setting.kind, Kind::List(_) | Kind::AnyList);
            let value = match edit {
                Edit::Unset => {
                    altered.remove(setting.name);
                    continue;
                }
                Edit::Set(value) => value.clone(),
                _ if !is_list => return Err(format!("{name} is not a list; set it instead")),
                Edit::Append(more) => format!("{current},{more}"),
                Edit::Subtract(fewer) => {
                    let kept = items(current).filter(|item| items(fewer).all(|it| it != *item));
                    Vec::from_iter(kept).join(",")
                }
            };
            altered.insert(setting.name.into(), setting.check(&value)?);
        }
        Ok(altered)
    }
}

fn find(name: &str, scope: Scope) -> Result<&'static Setting, String> {
    let is_alias = |it: &&Setting| matches!(scope, Scope::Cluster) && it.cluster_name == Some(name);
    let found = Setting::named(name).or_else(|| SETTINGS.iter().find(is_alias));
    found.ok_or_else(|| {
        let name: String = name.chars().take(100).collect();
        let names = SETTINGS.iter().map(|setting| setting.name);
        let nearest = names.min_by_key(|known| strsim::levenshtein(known, &name));
        let nearest = nearest.unwrap_or_default();
        format!("there is no topic setting {name:?}; the nearest is {nearest}")
    })
}

/// Checks the values in force for a topic of so many replicas.
pub fn check_together(topic: &Given, cluster: &Given, replicas: u16) -> Result<(), String> {
    let majority = u32::from(replicas / 2 + 1);
    let counts = SETTINGS.iter();
    for setting in counts.filter(|setting| setting.support == Support::UpToMajority) {
        let (name, (value, _)) = (setting.name, setting.resolve(topic, cluster));
        if value.parse().is_ok_and(|count: u32| count > majority) {
            return Err(format!(
                "{name} cannot be {value}: a write waits for a majority of the replicas, which \
                 is {majority} of {replicas}"
            ));
        }
    }
    let settings = TopicSettings::resolve(topic, cluster);
    if settings.min_compaction_lag > settings.max_compaction_lag {
        return Err("min.compaction.lag.ms cannot be above max.compaction.lag.ms".into());
    }
    Ok(())
}
