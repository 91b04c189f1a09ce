use crate::client::drills::DrillPlan;
use crate::drill::find;
use crate::drill::plan::{Quorum, Survey};
use crate::drill::scenario::Scenario;
use crate::ids::NodeId;

fn ids(nodes: &[u32]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

/// The first of the nodes leads.
fn quorum(name: &str, nodes: &[u32]) -> Quorum {
    Quorum {
        name: name.into(),
        voters: ids(nodes),
        leader: Some(NodeId(nodes[0])),
    }
}

/// A node for each letter, which is its rack. Node 1 is the controller.
fn cluster(racks: &str, partitions: &[&[u32]]) -> Survey {
    let all = Vec::from_iter(1..=racks.len() as u32);
    let racks = racks.chars().map(|rack| Some(rack.to_string()));
    let each = partitions.iter().enumerate();
    Survey {
        nodes: ids(&all).into_iter().zip(racks).collect(),
        controller: Some(NodeId(1)),
        partitions: each
            .map(|(index, nodes)| quorum(&format!("t/{index}"), nodes))
            .collect(),
        internal: vec![quorum("the controller", &all)],
        groups: vec![
            ("billing".into(), Some(NodeId(2))),
            ("audit".into(), Some(NodeId(3))),
        ],
    }
}

fn plan(survey: &Survey, name: &str, aim: Option<usize>, node: Option<u32>) -> DrillPlan {
    let scenario = Scenario::parse(&find(name).unwrap().toml).unwrap();
    let aim = aim.map(|index| &survey.partitions[index]);
    survey.plan(&scenario, aim, node.map(NodeId))
}

#[test]
fn the_busiest_leader_is_the_victim_and_the_plan_says_whom_that_touches() {
    let survey = cluster("abc", &[&[2, 3, 1], &[2, 1, 3], &[3, 1, 2]]);
    let plan = plan(&survey, "leader-crash", None, None);
    assert_eq!(
        (&plan.victims, &plan.canary_replicas),
        (&ids(&[2]), &ids(&[2, 3, 1]))
    );
    assert_eq!(plan.steps[0].text, "crash node 2 for 3 s");
    assert_eq!(plan.partitions_led.names, ["t/0", "t/1"]);
    assert_eq!(plan.partitions_followed.names, ["t/2"]);
    assert_eq!(plan.groups.names, ["billing"]);
    assert!(plan.refusals.is_empty());
}

#[test]
fn each_target_finds_its_nodes() {
    let survey = cluster("aabbc", &[&[3, 5, 1]]);
    for (name, node, victims) in [
        ("leader-freeze", None, &[3][..]),
        ("follower-crash", None, &[5]),
        ("follower-crash", Some(1), &[1]),
        ("controller-crash", None, &[1]),
        ("rack-loss", None, &[3, 4]),
        ("split-brain", None, &[2, 3]),
        ("rolling-crash", None, &[1, 2, 3, 4, 5]),
    ] {
        let plan = plan(&survey, name, Some(0), node);
        assert_eq!(
            (plan.victims, plan.refusals),
            (ids(victims), vec![]),
            "{name}"
        );
    }
    let controller = plan(&survey, "controller-crash", None, None);
    assert_eq!(controller.canary_replicas, ids(&[1, 3, 5]));
    let miscast = plan(&survey, "leader-crash", Some(0), Some(4));
    assert!(miscast.refusals[0].contains("node 4 does not have the role"));
}

#[test]
fn no_plan_costs_a_group_its_majority() {
    let refusal = |racks, partitions, name| {
        let plan = plan(&cluster(racks, partitions), name, Some(0), None);
        plan.refusals.join("; ")
    };
    let cost = "would cost partition t/1 its majority";
    assert!(refusal("abc", &[&[1, 2, 3], &[1]], "leader-crash").contains(cost));
    assert!(refusal("abc", &[&[1, 2, 3], &[1]], "leader-isolate").contains(cost));
    assert!(refusal("abc", &[&[1, 2, 3], &[2, 1]], "slow-disk").contains(cost));
    assert!(refusal("abc", &[&[1, 2, 3], &[3]], "rolling-crash").contains(cost));
    assert!(refusal("aabbc", &[&[1, 3, 5], &[2, 1, 4]], "rack-loss").contains(cost));
    assert!(refusal("aaabc", &[&[1, 4, 5]], "rack-loss").contains("the controller its majority"));
    assert!(refusal("ab", &[&[1, 2]], "leader-transfer").contains("three nodes"));
    // Both sides of a split work, and one of them has the majority.
    assert_eq!(
        refusal("abcde", &[&[1, 3, 4], &[1, 2, 5]], "split-brain"),
        ""
    );
    assert_eq!(refusal("abc", &[&[1, 2, 3], &[1]], "leader-transfer"), "");
}

#[test]
fn a_drill_that_is_not_aimed_takes_a_victim_that_can_be_spared() {
    let survey = cluster("abc", &[&[1], &[1], &[2, 1, 3]]);
    let plan = plan(&survey, "leader-crash", None, None);
    assert_eq!((plan.victims, plan.refusals), (ids(&[2]), vec![]));
}
