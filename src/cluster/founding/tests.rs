//! Founding on a simulated network, in steps of a millisecond.

use std::collections::BTreeMap;

use super::*;
use crate::ids::{Incarnation, NodeId};

const ABC: &[&str] = &["a", "b", "c"];

struct Node {
    member: Member,
    seeds: Vec<String>,
    pledge: Pledge,
    /// As stored, once found.
    charter: Option<Charter>,
    /// `None` while the node is down.
    core: Option<Founding>,
    said: Vec<String>,
}

#[derive(Clone)]
enum Message {
    Request(Request),
    Reply(Option<Reply>),
}

struct World {
    nodes: BTreeMap<String, Node>,
    /// When it arrives, who asked, which seed, and what.
    network: Vec<(u64, String, String, Message)>,
    now_ms: u64,
    /// The chance that a message is lost, and that it is doubled.
    mishap: f64,
    max_delay_ms: u64,
    found: Vec<Charter>,
    rng: SmallRng,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            nodes: BTreeMap::new(),
            network: Vec::new(),
            now_ms: 0,
            mishap: 0.0,
            max_delay_ms: 3,
            found: Vec::new(),
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    fn of_three(seed: u64) -> Self {
        let mut world = Self::new(seed);
        for (address, id) in [("a", 3), ("b", 1), ("c", 2)] {
            world.start_blank(address, id, ABC);
        }
        world
    }

    fn start_blank(&mut self, address: &str, id: u32, seeds: &[&str]) {
        let member = Member {
            node: NodeId(id),
            incarnation: Incarnation(self.rng.random()),
            peer_address: address.into(),
            kafka_address: String::new(),
            http_address: String::new(),
            rack: None,
            kafka_outside_address: None,
        };
        let node = Node {
            member,
            seeds: seeds.iter().map(|seed| seed.to_string()).collect(),
            pledge: Pledge::default(),
            charter: None,
            core: None,
            said: Vec::new(),
        };
        self.nodes.insert(address.into(), node);
        self.restart(address);
    }

    fn restart(&mut self, address: &str) {
        let node = self.nodes.get_mut(address).unwrap();
        let pledge = minicbor::decode(&minicbor::to_vec(&node.pledge).unwrap()).unwrap();
        let (member, seeds) = (node.member.clone(), node.seeds.clone());
        node.core = Some(Founding::new(member, seeds, pledge, self.rng.random()));
    }

    fn post(&mut self, asker: &str, seed: &str, message: Message) {
        let copies = 1 + u8::from(self.rng.random_bool(self.mishap));
        for _ in 0..copies {
            let at = self.now_ms + self.rng.random_range(1..=self.max_delay_ms);
            if !self.rng.random_bool(self.mishap) {
                self.network
                    .push((at, asker.into(), seed.into(), message.clone()));
            }
        }
    }

    fn answer(&mut self, seed: &str, request: Request) -> Option<Reply> {
        // An upper-case address is another name for the same node.
        let node = self.nodes.get_mut(&seed.to_lowercase())?;
        let core = node.core.as_mut()?;
        if let Some(charter) = &node.charter {
            return Some(Reply::member(charter.clone()));
        }
        let (pledge, reply) = core.answer(request);
        if let Some(pledge) = pledge {
            node.pledge = pledge;
        }
        Some(reply)
    }

    fn step(&mut self) {
        self.now_ms += 1;
        let now = Moment(Duration::from_millis(self.now_ms));
        let due = self.network.extract_if(.., |it| it.0 <= self.now_ms);
        for (_, asker, seed, message) in due.collect::<Vec<_>>() {
            match message {
                Message::Request(request) => {
                    let reply = self.answer(&seed, request);
                    self.post(&asker, &seed, Message::Reply(reply));
                }
                Message::Reply(reply) => {
                    if let Some(core) = &mut self.nodes.get_mut(&asker).unwrap().core {
                        core.replied(&seed, reply, now);
                    }
                }
            }
        }
        let mut sent = Vec::new();
        for (address, node) in &mut self.nodes {
            let Some(core) = &mut node.core else { continue };
            if core.deadline().is_some_and(|deadline| deadline <= now) {
                core.tick(now);
            }
            for step in core.take_steps() {
                match step {
                    Step::Send { seed, request } => sent.push((address.clone(), seed, request)),
                    Step::Waiting(words) => node.said.push(words),
                    Step::Refused(words) => node.said.push(format!("refused: {words}")),
                    Step::Found(charter) => {
                        self.found.push(charter.clone());
                        node.charter = Some(charter);
                    }
                }
            }
        }
        for (asker, seed, request) in sent {
            self.post(&asker, &seed, Message::Request(request));
        }
    }

    /// Runs until every node has a charter, and says whether that came within the time.
    fn settles_within(&mut self, limit_ms: u64) -> bool {
        (0..limit_ms).any(|_| {
            self.step();
            self.nodes.values().all(|node| node.charter.is_some())
        })
    }

    fn the_charter(&self) -> Option<&Charter> {
        let first = self.found.first()?;
        self.found.iter().all(|it| it == first).then_some(first)
    }

    fn last_words(&self, address: &str) -> &str {
        self.nodes[address].said.last().unwrap()
    }
}

#[test]
fn three_nodes_started_together_found_one_cluster() {
    for seed in 0..100 {
        let mut world = World::of_three(seed);
        assert!(world.settles_within(100), "seed {seed}");
        let founders = ["b", "c", "a"].map(|address| world.nodes[address].member.clone());
        assert_eq!(world.the_charter().unwrap().founders, founders);
    }
}

#[test]
fn a_lone_node_founds_without_waiting_for_a_timer() {
    let mut world = World::new(0);
    world.max_delay_ms = 1;
    world.start_blank("a", 1, &["a"]);
    assert!(world.settles_within(7));
}

#[test]
fn two_nodes_name_the_missing_seed_once_and_found_when_it_comes() {
    let mut world = World::new(0);
    world.start_blank("a", 1, ABC);
    world.start_blank("b", 2, &["c", "b", "a"]);
    assert!(!world.settles_within(30_000));
    let said = &world.nodes["a"].said;
    assert_eq!(said, &["waiting for seeds: c does not answer"]);

    world.start_blank("c", 3, ABC);
    assert!(world.settles_within(100));
}

#[test]
fn two_wiped_nodes_wait_for_the_survivor_and_learn_its_charter() {
    let mut world = World::of_three(0);
    assert!(world.settles_within(100));
    world.nodes.get_mut("a").unwrap().core = None;
    world.network.clear();
    world.start_blank("b", 1, ABC);
    world.start_blank("c", 2, ABC);
    assert!(!world.settles_within(5_000));

    world.restart("a");
    assert!(world.settles_within(1_000));
    assert!(world.the_charter().is_some());
}

#[test]
fn a_node_outside_its_seed_list_never_proposes() {
    let mut world = World::new(0);
    world.start_blank("a", 1, &["a"]);
    world.start_blank("d", 4, &["a"]);
    // The seed answers, but never asks anything itself.
    world
        .nodes
        .get_mut("a")
        .unwrap()
        .core
        .as_mut()
        .unwrap()
        .seeds[0]
        .ask_at = Moment(Duration::MAX);
    assert!(!world.settles_within(2_000));
    assert_eq!(world.nodes["a"].pledge.acceptor.promised(), None);
    assert!(world.last_words("d").contains("not one of them"));

    world.restart("a");
    assert!(world.settles_within(1_000));
    assert_eq!(world.the_charter().unwrap().founders.len(), 1);
}

#[test]
fn seeds_that_list_different_seeds_say_so_and_wait() {
    let mut world = World::of_three(0);
    world.start_blank("c", 2, &["b", "c"]);
    assert!(!world.settles_within(2_000));
    assert_eq!(world.found, []);
    assert_eq!(
        world.last_words("a"),
        r#"waiting for seeds: c lists the seeds "b,c" where this node lists "a,b,c""#
    );
}

#[test]
fn seeds_that_can_never_found_are_refused() {
    let cases: [(&[&str], &str); 4] = [
        (&["a", "b"], "the seeds a and b both have node id 1"),
        (&["a", "A"], "node 1 is listed twice, as the seeds A and a"),
        (&["a", "a"], "the seed a is listed twice"),
        (&[], "the seed list is empty"),
    ];
    for (seeds, why) in cases {
        let mut world = World::new(0);
        world.start_blank("a", 1, seeds);
        world.start_blank("b", 1, seeds);
        assert!(!world.settles_within(100));
        let said = world.last_words("a");
        assert!(said.starts_with(&format!("refused: {why}")), "{said}");
    }
}

#[test]
fn crashes_wipes_and_duels_never_give_two_charters() {
    let (mut outbid, mut wiped_after_voting) = (0, 0);
    for seed in 0..300 {
        let mut world = World::of_three(seed);
        world.mishap = 0.1;
        world.max_delay_ms = 40;
        for _ in 0..3_000 {
            world.step();
            let address = ABC[world.rng.random_range(0..3)];
            let node = world.nodes.get_mut(address).unwrap();
            let promised = node.pledge.acceptor.promised();
            match world.rng.random_range(0..1_000) {
                0 => node.core = None,
                1..=9 if node.core.is_none() => world.restart(address),
                // One node keeps its disk.
                10 if address != "a" => {
                    wiped_after_voting += u32::from(promised.is_some());
                    let id = node.member.node.0;
                    world.start_blank(address, id, ABC);
                }
                _ => {}
            }
        }
        ABC.iter().for_each(|address| world.restart(address));
        assert!(world.settles_within(60_000), "seed {seed}");
        assert!(world.the_charter().is_some(), "seed {seed}");
        let promised = world.nodes["a"].pledge.acceptor.promised();
        outbid += u32::from(promised.unwrap().round > 1);
    }
    assert!(outbid > 0 && wiped_after_voting > 0);
}

#[test]
fn a_pledge_is_stored_as_these_bytes() {
    let mut pledge = Pledge::default();
    let ballot = paxos::Ballot {
        round: 2,
        proposer: 9,
    };
    let value = Charter {
        cluster: ClusterId([7; 16]),
        founders: Vec::new(),
    };
    let proposal = paxos::Proposal { ballot, value };
    pledge.acceptor.answer(paxos::Request::Accept(proposal));
    let head = [0x81, 0x82, 0x82, 2, 9, 0x82, 0x82, 2, 9, 0x82, 0x50];
    let stored = [&head[..], &[7; 16], &[0x80]].concat();
    assert_eq!(minicbor::to_vec(&pledge).unwrap(), stored);
}
