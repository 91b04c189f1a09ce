//! `plait serve` accepts the settings that the files in `configs/` give it.

use regex_lite::Regex;

use super::Settings;
use super::declared::DECLARATIONS;
use super::tests::load_from;

/// Each of a file's variables, where `pattern` finds its name and its value.
fn variables<'a>(text: &'a str, pattern: &str) -> Vec<(&'a str, &'a str)> {
    let pattern = Regex::new(pattern).unwrap();
    let pairs = pattern
        .captures_iter(text)
        .map(|found| found.extract::<2>().1);
    let found = Vec::from_iter(pairs.map(|[name, value]| (name, value)));
    assert_eq!(
        found.len(),
        text.matches(" PLAIT_").count(),
        "one is spelled otherwise"
    );
    found
}

#[track_caller]
fn load(variables: &[(&str, &str)]) -> Settings {
    // A node passes over a variable that is far from any setting's name.
    for (name, _) in variables {
        let is_known = DECLARATIONS
            .iter()
            .any(|setting| setting.variable() == *name);
        assert!(is_known, "{name} is no setting");
    }
    load_from("", variables, "").unwrap()
}

#[test]
fn each_pod_is_secured_and_the_first_three_found_the_cluster() {
    let manifest = include_str!("../../configs/kubernetes.yml");
    for ordinal in 0..4 {
        let manifest = (manifest.replace("$(ORDINAL)", &ordinal.to_string()))
            .replace("$(POD)", &format!("plait-{ordinal}"))
            .replace("$(NAMESPACE)", "brokers");
        assert!(!manifest.contains("$("));
        let settings = load(&variables(
            &manifest,
            r#"name: (PLAIT_\w+)\s+value: "?([^"\n]+)"#,
        ));
        assert_eq!(settings.node_id.0, ordinal);
        assert_eq!(settings.seeds.len(), 3);
        assert_eq!(
            settings.seeds.contains(&settings.peer_advertise),
            ordinal < 3
        );
        assert_eq!(settings.security.kafka_protocol(), "SASL_SSL");
        assert!(settings.security.peer_tls.is_some());
        let mount = format!("mountPath: {}\n", settings.data_dir.display());
        assert!(manifest.contains(&mount), "the data is on no volume");
        for listener in [
            settings.kafka_listen,
            settings.http_listen,
            settings.peer_listen,
        ] {
            assert!(manifest.contains(&format!("containerPort: {}", listener.port())));
        }
    }
}

#[test]
fn each_node_of_the_compose_file_is_a_founder() {
    let pattern = r"(PLAIT_\w+): (\S+)";
    let mut parts = include_str!("../../configs/compose.yml").split("<<: *settings");
    let shared = variables(parts.next().unwrap(), pattern);
    let nodes = parts.map(|own| load(&[shared.clone(), variables(own, pattern)].concat()));
    let nodes = Vec::from_iter(nodes);
    let founders = Vec::from_iter(nodes.iter().map(|node| node.peer_advertise.clone()));
    assert_eq!(founders, nodes[0].seeds);
}
