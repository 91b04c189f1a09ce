use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::seats::MOST_ARRIVALS;
use super::*;
use crate::cluster::controller::tests::{ask, member};
use crate::cluster::{Change, Controller, Denial, Member, NewTopic, Recovery, Request, Role};
use crate::ids::{Term, TopicId};
use crate::replica::Machine;

/// A controller whose groups reach at once what it wants, if a majority of their nodes is up.
struct Model {
    controller: Controller,
    survey: Survey,
    racks: u32,
    /// Replicas that plans have added.
    copied: usize,
}

impl Model {
    fn new(size: u32, racks: u32) -> Self {
        let founders = Vec::from_iter((1..=size).map(|node| racked(node, racks)));
        Self {
            controller: Controller::founded_by(&founders),
            survey: Survey {
                live: (1..=size).map(NodeId).collect(),
                max_replicas: 100,
                evens_out: true,
                ..Survey::default()
            },
            racks,
            copied: 0,
        }
    }

    fn state(&self) -> Arc<ClusterState> {
        self.controller.view()
    }

    fn ask(&mut self, request: Request) -> Result<(), Denial> {
        let live = Vec::from_iter(self.survey.live.iter().map(|node| node.0));
        ask(&mut self.controller, &live, request).map(drop)
    }

    fn change(&mut self, change: Change) -> Result<(), Denial> {
        self.ask(Request::Membership(change))
    }

    fn refusal(&mut self, change: Change) -> String {
        let before = self.state();
        let denial = self.change(change).unwrap_err();
        assert_eq!(before, self.state());
        format!("{denial:?}")
    }

    fn create(&mut self, number: u8, partitions: i32, replicas: Option<i32>) -> TopicId {
        let topic = NewTopic {
            name: format!("t{number}"),
            partitions: Some(partitions),
            replicas,
            ..NewTopic::default()
        };
        let id = TopicId([number; 16]);
        self.ask(Request::CreateTopic(id, topic)).unwrap();
        id
    }

    fn join(&mut self, node: u32) {
        self.ask(Request::Join(racked(node, self.racks))).unwrap();
        self.survey.live.push(NodeId(node));
    }

    fn stop(&mut self, node: u32) {
        self.survey.live.retain(|live| live.0 != node);
    }

    fn plan(&self) -> Option<Plan> {
        let state = self.state();
        let placed = state
            .all_placements()
            .map(|it| (it.group, state.desired(it)));
        let wishes = placed.chain([(GroupId::CONTROLLER, state.controller())]);
        let wishes = std::collections::BTreeMap::from_iter(wishes);
        Plan::make(&state, &self.survey, &|group| {
            let (wish, mut in_sync) = (&wishes[&group], wishes[&group].voters.clone());
            in_sync.retain(|id| self.survey.live.contains(&id.node()));
            (in_sync.len() > wish.voters.len() / 2).then_some(Claim {
                group,
                term: Term(2),
                version: 0,
                in_sync,
                sealed: wish.epoch,
            })
        })
    }

    fn settle(&mut self) {
        for _ in 0..200 {
            let (Some(plan), state) = (self.plan(), self.state()) else {
                let (before, stored) = (self.state(), self.controller.dump());
                return assert_eq!(before, Controller::restore(&stored).unwrap().view());
            };
            for (slot, nodes) in &plan.placed {
                let placement = state.placement(*slot).unwrap();
                let new = nodes.iter().filter(|&&it| placement.on(it).is_none());
                self.copied += new.count() * usize::from(slot.topic.is_some());
            }
            self.change(Change::Follow(plan)).unwrap();
        }
        panic!("the plans never end");
    }

    /// By node, in the first so many places of the partitions.
    fn counts(&self, places: usize) -> Vec<usize> {
        let state = self.state();
        let count = |node: &NodeId| {
            let replicas = state.placements().flat_map(|it| it.all().take(places));
            replicas.filter(|id| id.node() == *node).count()
        };
        state.nodes.keys().map(count).collect()
    }

    fn sizes(&self) -> BTreeSet<usize> {
        let state = self.state();
        state.all_placements().map(|it| it.all().count()).collect()
    }
}

fn racked(node: u32, racks: u32) -> Member {
    Member {
        rack: (racks > 0).then(|| format!("rack-{}", node % racks)),
        ..member(node, 1)
    }
}

fn first_of(topic: TopicId) -> Slot {
    let topic = Some(topic);
    Slot { topic, index: 0 }
}

fn ids(nodes: &[u32]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

fn role(node: u32, role: Role) -> Change {
    Change::Role(NodeId(node), Some(role))
}

#[test]
fn what_has_default_replication_grows_to_three_copies_with_the_third_node() {
    let mut model = Model::new(1, 0);
    let (default, single) = (model.create(1, 6, None), model.create(2, 3, Some(1)));
    model.join(2);
    model.settle();
    assert_eq!(model.sizes(), [1].into());
    model.join(3);
    model.settle();
    let state = model.state();
    let replicas = [default, single].map(|id| state.topic(id).unwrap().replicas);
    assert_eq!((replicas, state.voters().len()), ([3, 1], 3));
    assert_eq!((model.counts(3), model.counts(1)), (vec![7; 3], vec![3; 3]));
    for service in state.shards.chunks(Service::SHARDS) {
        assert!(service.iter().all(|shard| shard.replicas.len() == 3));
        let mut leaders = Vec::from_iter(service.iter().map(|it| it.replicas[0].node().0));
        leaders.sort_unstable();
        assert_eq!(leaders, [1, 1, 2, 2, 3, 3]);
    }
    assert!(!state.roster.is_rebalancing);
}

#[test]
fn new_nodes_get_their_share_of_each_topic_a_few_at_a_time_and_nothing_else_moves() {
    let mut model = Model::new(3, 0);
    let topics = [model.create(1, 50, None), model.create(2, 50, None)];
    model.join(4);
    model.join(5);
    let first = model.plan().unwrap().placed;
    let partitions = first.iter().filter(|(slot, _)| slot.topic.is_some());
    assert_eq!(partitions.count(), 2 * MOST_ARRIVALS);
    model.settle();
    assert_eq!(
        (model.counts(3), model.counts(1)),
        (vec![60; 5], vec![20; 5])
    );
    assert_eq!(model.copied, 120);
    for topic in topics.map(|id| model.state().topic(id).unwrap().clone()) {
        let on_new = topic
            .partitions
            .iter()
            .filter(|it| it.on(NodeId(5)).is_some());
        assert_eq!(on_new.count(), 30);
    }
}

#[test]
fn a_dead_node_is_rebuilt_elsewhere_unless_it_was_drained_or_there_is_no_room() {
    let mut model = Model::new(4, 0);
    model.create(1, 8, None);
    model.change(role(4, Role::Drained)).unwrap();
    model.stop(4);
    model.survey.dead = ids(&[4]);
    model.settle();
    assert_eq!(model.counts(3), [6; 4]);

    model.change(Change::Role(NodeId(4), None)).unwrap();
    model.survey.full = ids(&[1, 2, 3]);
    model.settle();
    assert_eq!(model.counts(3), [6; 4]);

    model.survey.full.clear();
    model.settle();
    assert_eq!(model.counts(3), [8, 8, 8, 0]);
}

#[test]
fn what_a_user_has_placed_stays_until_another_node_joins() {
    let mut model = Model::new(3, 0);
    let topic = Some(model.create(1, 4, Some(1)));
    let all = (0..4).map(|index| (Slot { topic, index }, ids(&[1])));
    model.change(Change::Move(all.collect())).unwrap();
    model.survey.is_calm = true;
    model.settle();
    assert_eq!(model.counts(1), [4, 0, 0]);
    model.join(4);
    model.settle();
    assert_eq!(model.counts(1), [1; 4]);
}

#[test]
fn a_cluster_shrinks_to_one_node_once_its_topics_have_one_replica() {
    let mut model = Model::new(3, 0);
    let topic = model.create(1, 3, None);
    assert!((model.refusal(role(3, Role::Leaving))).contains("fewer replicas"));
    model.change(Change::Resize(topic, 1)).unwrap();
    for node in [3, 1] {
        model.change(role(node, Role::Leaving)).unwrap();
        model.settle();
    }
    assert_eq!((model.counts(3), model.sizes()), (vec![3], [1].into()));
    assert_eq!(model.state().voters(), ids(&[2]));
    assert!((model.refusal(role(2, Role::Leaving))).contains("the last one"));
}

#[test]
fn whatever_would_lose_a_majority_is_refused() {
    let mut model = Model::new(5, 0);
    let topic = model.create(1, 1, None);
    let to = |nodes| Change::Move(vec![(first_of(topic), ids(nodes))]);
    model.change(to(&[1, 2, 3])).unwrap();
    model.settle();
    model.change(role(1, Role::Drained)).unwrap();
    assert!((model.refusal(role(2, Role::Drained))).contains("no majority without node 2"));
    model.stop(3);
    model.stop(5);
    assert!((model.refusal(role(3, Role::Drained))).contains("is down"));
    assert!(model.refusal(to(&[3])).contains("no majority"));
    assert!(model.refusal(to(&[1, 2, 5])).contains("is down"));
    assert!(model.refusal(to(&[1, 1])).contains("twice"));
    assert!(model.refusal(to(&[1, 2, 9])).contains("not in the cluster"));
    assert!(model.refusal(to(&[])).contains("at least one"));
    assert!((model.refusal(Change::Resize(topic, 5))).contains("in service"));
    assert!((model.refusal(Change::Resize(topic, 6))).contains("has 5"));
    model.stop(2);
    assert!((model.refusal(role(2, Role::Leaving))).contains("plait cluster recover"));
    assert!(model.refusal(to(&[1, 4])).contains("no majority"));
}

#[test]
fn a_recovery_is_made_once_and_its_lost_copies_come_back_with_new_nodes() {
    let mut model = Model::new(3, 0);
    model.create(1, 3, None);
    let single = model.create(2, 3, Some(1));
    let before = model.state();
    let recovery = Recovery {
        id: 7,
        lost: [2, 3].map(|node| (NodeId(node), Serial(1))).into(),
        emptied: vec![first_of(single)],
        outcasts: Vec::new(),
    };
    model.stop(2);
    model.stop(3);
    model.change(Change::Recover(recovery.clone())).unwrap();
    let after = model.state();
    model.change(Change::Recover(recovery)).unwrap();
    assert_eq!(after, model.state());
    assert_eq!((model.counts(3), model.sizes()), (vec![6], [1].into()));
    let [old, new] = [&before, &after].map(|it| it.placement(first_of(single)).unwrap());
    assert!(new.founders()[0].serial() > old.replicas[0].serial());
    assert!(after.counters.producer.0 > before.counters.producer.0 + (1 << 32));

    model.join(2);
    model.join(4);
    model.settle();
    assert_eq!(model.counts(3), [4; 3]);
    assert_eq!(model.state().voters().len(), 3);
}

#[test]
fn a_recovery_never_lets_an_outcast_back_with_its_rows() {
    let mut model = Model::new(4, 0);
    let slots = [1, 2].map(|number| first_of(model.create(number, 1, None)));
    let placed = |model: &Model| slots.map(|it| model.state().placement(it).unwrap().clone());
    // The controller has heard nothing of the first one's move, and the start of the second's.
    let before = placed(&model);
    let outcasts = before.each_ref().map(|it| it.replicas[2]);
    let pair = before[1].nodes()[..2].to_vec();
    model.change(Change::Move(vec![(slots[1], pair)])).unwrap();
    let recovery = Recovery {
        id: 7,
        lost: Vec::new(),
        emptied: Vec::new(),
        outcasts: slots.into_iter().zip(outcasts).collect(),
    };
    model.change(Change::Recover(recovery)).unwrap();
    let reversal = Change::Move(vec![(slots[1], before[1].nodes())]);
    model.change(reversal).unwrap();
    for (old, new) in before.iter().zip(placed(&model)) {
        assert_eq!(new.nodes(), old.nodes());
        assert_eq!(new.replicas[..2], old.replicas[..2]);
        assert!(new.replicas[2].serial() > old.replicas[2].serial());
        assert!(!new.founders().contains(&new.replicas[2]));
    }
}

#[test]
fn a_recovery_that_was_stored_without_outcasts_is_read() {
    let stored: Recovery = minicbor::decode(&[0x83, 7, 0x80, 0x80]).unwrap();
    assert_eq!((stored.id, stored.outcasts), (7, Vec::new()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn after_any_growth_and_a_removal_nodes_are_even_and_racks_apart(
        founders in 1..5u32,
        size in 4..9u32,
        is_racked: bool,
        topics in prop::collection::vec(1..8i32, 1..5),
    ) {
        let mut model = Model::new(founders, if is_racked { 3 } else { 0 });
        for (number, partitions) in (0..).zip(topics) {
            model.create(number, partitions, None);
        }
        for node in founders + 1..=size {
            model.join(node);
            model.settle();
        }
        model.change(role(1, Role::Leaving)).unwrap();
        model.settle();

        let (state, counts) = (model.state(), model.counts(3));
        prop_assert_eq!((counts.len(), model.sizes()), (size as usize - 1, [3].into()));
        if is_racked {
            let groups = state.all_placements().map(Placement::nodes);
            for nodes in groups.chain([state.voters()]) {
                let racks = BTreeSet::from_iter(nodes.iter().map(|node| node.0 % 3));
                prop_assert_eq!(racks.len(), 3, "{:?}", nodes);
            }
        } else {
            let (least, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
            prop_assert!(most - least <= 1, "{:?}", counts);
        }
    }
}
