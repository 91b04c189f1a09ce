//! Beginning, moving, configuring and deleting a queue.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::ledger::Front;
use super::record::Record;
use super::settings::DEAD_LETTER_TOPIC;
use super::{Denial, Edit, Queue, Setting, Settings, Source, Steward};
use crate::ids::{Offset, TopicId};

/// Changes of settings that take effect together or not at all.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Reconfiguration {
    /// `None` returns a setting to its default.
    #[n(0)]
    pub edits: Vec<(String, Option<String>)>,
    /// Whether every setting that is not named returns to its default.
    #[n(1)]
    pub replaces_all: bool,
    #[n(2)]
    pub validate_only: bool,
}

impl Reconfiguration {
    /// The dead-letter topic that it gives a queue, if it gives one.
    pub fn dead_letter_topic(&self, queue: &str) -> Option<String> {
        let (name, value) = (self.edits.iter()).rfind(|(name, _)| name == DEAD_LETTER_TOPIC)?;
        let given = value.iter().map(|it| (name.clone(), it.trim().to_owned()));
        Some(Settings::resolve(&given.collect()).dead_letter_topic(queue))
    }
}

impl Queue {
    pub(super) fn check_in_use(&self) -> Result<(), Denial> {
        (self.epoch() > 0).then_some(()).ok_or(Denial::UnknownQueue)
    }

    fn check_empty(&self) -> Result<(), Denial> {
        match self.members.len() {
            0 => Ok(()),
            count => Err(Denial::Live(count)),
        }
    }

    /// Those that it consumes, or has redriven from.
    pub fn topics(&self) -> Vec<TopicId> {
        let sources = self.ledgers.keys().chain(self.redriven.keys());
        let mut topics = Vec::from_iter(sources.map(|source| source.topic));
        topics.dedup();
        topics
    }
}

impl Edit<'_> {
    /// Begins at these offsets, in those of the partitions that are new to the queue.
    pub fn begin(&mut self, who: &Steward, starts: &[(Source, Offset)]) -> Result<(), Denial> {
        self.check_room()?;
        self.change_head(who, |head| head.epoch = head.epoch.max(1));
        for &(source, next) in starts {
            if !self.ledgers.contains_key(&source) {
                let front = Front {
                    next,
                    ..Front::default()
                };
                self.emit(Record::Front(source, Some(front)));
            }
        }
        Ok(())
    }

    /// Forgets all that is unfinished in these partitions, and begins again.
    pub fn seek(&mut self, who: &Steward, starts: &[(Source, Offset)]) -> Result<(), Denial> {
        self.check_empty()?;
        self.begin(who, starts)?;
        for &(source, next) in starts {
            self.clear(source);
            self.change_front(source, |front| {
                (front.next, front.open_shelf) = (next, None)
            });
        }
        Ok(())
    }

    fn clear(&mut self, source: Source) {
        let Some(ledger) = self.ledgers.get(&source) else {
            return;
        };
        let runs = ledger.runs.keys().map(|&at| Record::Run(source, at, None));
        let shelves = (ledger.shelves.keys()).map(|&at| Record::Shelf(source, at, None));
        for record in Vec::from_iter(runs.chain(shelves)) {
            self.emit(record);
        }
    }

    /// Says of each topic whether the queue consumed it.
    pub fn forget(&mut self, topics: &[TopicId]) -> Result<Vec<bool>, Denial> {
        self.check_in_use()?;
        self.check_empty()?;
        Ok(topics.iter().map(|&topic| self.drop_topic(topic)).collect())
    }

    /// Forgets a topic, whoever is at work on it. Says whether the queue consumed it.
    pub fn drop_topic(&mut self, topic: TopicId) -> bool {
        let is_its = |source: &Source| source.topic == topic;
        for source in Vec::from_iter(self.redriven.keys().copied().filter(is_its)) {
            self.emit(Record::Redriven(source, None));
        }
        let sources = Vec::from_iter(self.ledgers.keys().copied().filter(is_its));
        for &source in &sources {
            self.clear(source);
            self.emit(Record::Front(source, None));
        }
        !sources.is_empty()
    }

    pub fn delete(&mut self) -> Result<(), Denial> {
        self.exists().then_some(()).ok_or(Denial::UnknownQueue)?;
        self.check_empty()?;
        for topic in self.topics() {
            self.drop_topic(topic);
        }
        self.emit(Record::Head(None));
        Ok(())
    }

    /// Creates the queue if there is none. Returns the settings that are then given.
    pub fn configure(
        &mut self,
        who: &Steward,
        change: &Reconfiguration,
    ) -> Result<BTreeMap<String, String>, Denial> {
        let kept = self.head.as_ref().filter(|_| !change.replaces_all);
        let mut config = kept.map(|head| head.config.clone()).unwrap_or_default();
        for (name, value) in &change.edits {
            let setting = Setting::named(name)?;
            let value = value.as_deref().map(|it| setting.check(it)).transpose()?;
            super::state::set(&mut config, setting.name.to_owned(), value);
        }
        let settings = Settings::resolve(&config);
        settings.check_together()?;
        if !self.exists() {
            self.check_room()?;
        }
        let topic = |settings: &Settings| settings.dead_letter_topic(self.name);
        let takes_over = change.dead_letter_topic(self.name).is_some()
            || topic(&settings) != topic(&self.settings);
        if !change.validate_only && (self.exists() || !config.is_empty()) {
            self.change_head(who, |head| {
                head.config = config.clone();
                if takes_over {
                    head.steward = who.clone();
                }
            });
        }
        Ok(config)
    }

    /// Notes that a redrive has gone from `from` to `next`, unless another did so first.
    pub fn redrove(&mut self, source: Source, from: Option<Offset>, next: Offset, count: u64) {
        let is_first = self.redriven.get(&source).copied() == from;
        if let Some(mut head) = self.head.clone().filter(|_| is_first) {
            head.redriven += count;
            self.emit(Record::Head(Some(head)));
            self.emit(Record::Redriven(source, Some(next)));
        }
    }
}
