use std::time::Duration;

use super::*;

fn set(scope: Scope, values: &[(&str, &str)]) -> Result<Given, String> {
    let values = values.iter().map(|&(name, it)| (name.into(), it.into()));
    Alteration::setting(values).of(&Given::new(), scope)
}

fn on_topic(values: &[(&str, &str)]) -> Result<Given, String> {
    let given = set(Scope::Topic(&Given::new()), values)?;
    check_together(&given, &Given::new(), 3).map(|()| given)
}

#[test]
fn every_default_is_accepted_as_spelled_and_keeps_records_for_ever() {
    for setting in SETTINGS {
        assert_eq!(setting.check(setting.default).unwrap(), setting.default);
    }
    let settings = TopicSettings::default();
    assert_eq!((settings.retention, settings.retention_bytes), (None, None));
    assert_eq!((settings.most_ahead, settings.compacts), (None, false));
}

#[test]
fn what_streams_and_connect_set_on_their_topics_is_accepted() {
    let given = on_topic(&[
        ("cleanup.policy", "compact, delete"),
        ("segment.bytes", "52428800"),
        ("segment.ms", "600000"),
        ("segment.index.bytes", "52428800"),
        ("retention.ms", "172800000"),
        ("min.compaction.lag.ms", "86400000"),
        ("message.timestamp.type", "CreateTime"),
        ("min.insync.replicas", "2"),
        ("unclean.leader.election.enable", "FALSE"),
    ]);
    let settings = TopicSettings::resolve(&given.unwrap(), &Given::new());
    assert!(settings.compacts && settings.deletes);
    assert_eq!(settings.retention, Some(Duration::from_secs(172_800)));
}

#[test]
fn what_plait_would_not_honour_is_refused_by_name() {
    for (name, value) in [
        ("min.insync.replicas", "3"),
        ("unclean.leader.election.enable", "true"),
        ("compression.type", "zstd"),
        ("remote.storage.enable", "true"),
        ("retention.ms", "-2"),
        ("retention.ms", "soon"),
        ("cleanup.policy", "shred"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("log.retention.ms", "1"),
    ] {
        let why = on_topic(&[(name, value)]).unwrap_err();
        assert!(why.contains(name), "{why}");
    }
    let typo = on_topic(&[("retension.ms", "1")]).unwrap_err();
    assert!(typo.ends_with("the nearest is retention.ms"), "{typo}");
}

#[test]
fn a_topic_value_overrides_the_cluster_default_until_it_is_unset() {
    let cluster = set(Scope::Cluster, &[("log.retention.ms", "5")]).unwrap();
    let topic = on_topic(&[("retention.ms", "7")]).unwrap();
    let retention = Setting::named("retention.ms").unwrap();
    assert_eq!(retention.resolve(&topic, &cluster), ("7", Source::Topic));

    let edits = vec![
        ("retention.ms".into(), Edit::Unset),
        ("cleanup.policy".into(), Edit::Append("compact".into())),
    ];
    let alteration = Alteration {
        edits,
        ..Default::default()
    };
    let topic = alteration.of(&topic, Scope::Topic(&cluster)).unwrap();
    assert_eq!(retention.resolve(&topic, &cluster), ("5", Source::Cluster));
    assert_eq!(topic["cleanup.policy"], "delete,compact");
    assert_eq!(alteration.of(&topic, Scope::Topic(&cluster)), Ok(topic));
}

#[test]
fn a_topic_that_only_compacts_has_no_retention() {
    let given = on_topic(&[("cleanup.policy", "compact"), ("retention.ms", "1")]).unwrap();
    let settings = TopicSettings::resolve(&given, &Given::new());
    assert_eq!(settings.retention, None);
}
