//! Faults drawn from a seed, under clients of both protocols.
//!
//! `PLAIT_SEED` fixes the faults, their victims and their order, but not the machine's timing.

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::harness::{Cluster, Node};
use crate::rig::files::{Harm, Spot, wipe};
use crate::rig::inject;
use crate::rig::network::Network;
use crate::rig::root::{Root, announce, as_root};
use crate::rig::syncs::Syncs;
use crate::rig::volumes::Volumes;
use crate::rig::workload::{TOPIC, Workload};

const PARTITIONS: usize = 3;
/// Long enough for a node to report the stall.
const STALL_MS: u64 = 1600;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    KillTwo,
    FreezeOneAndKillAnother,
    HangDisk,
    StallArbiter,
    CutOff,
    CutOutgoing,
    CutIncoming,
    CutFromOne,
    CutAllApart,
    DropDataConnection,
    CutPower,
    Wipe,
    DamageStore,
    CutPowerDuringRefill,
}

impl Fault {
    fn spares_a_majority(self) -> bool {
        use Fault::*;
        !matches!(
            self,
            KillTwo | FreezeOneAndKillAnother | CutAllApart | CutPower | CutPowerDuringRefill
        )
    }
}

const DECK: [Fault; 17] = {
    use Fault::*;
    [
        Kill,
        Terminate,
        Freeze,
        KillTwo,
        FreezeOneAndKillAnother,
        HangDisk,
        StallArbiter,
        CutOff,
        CutOutgoing,
        CutIncoming,
        CutFromOne,
        CutAllApart,
        DropDataConnection,
        CutPower,
        Wipe,
        DamageStore,
        CutPowerDuringRefill,
    ]
};

struct Nemesis<'a> {
    cluster: &'a Cluster,
    network: Network,
    volumes: &'a Volumes,
    rng: SmallRng,
}

impl Nemesis<'_> {
    fn strike(&mut self, fault: Fault, workload: &Workload) {
        let cluster = self.cluster;
        let leader = cluster.leader(TOPIC, self.rng.random_range(0..PARTITIONS));
        let mut nodes = Vec::from_iter(&cluster.nodes);
        nodes.shuffle(&mut self.rng);
        if self.rng.random_bool(0.7) {
            nodes.sort_by_key(|node| node.id != leader.id);
        }
        let (victim, second) = (nodes[0].id, nodes[1].id);
        println!("{fault:?} on node {victim}, then {second}");
        self.inflict(fault, nodes.try_into().ok().unwrap());

        // Some faults are lifted in the middle of the failover that they cause.
        match self.rng.random_bool(0.5) && fault.spares_a_majority() {
            true => workload.await_progress(),
            false => self.pause(),
        }
        self.network.heal();
        cluster.running().for_each(Node::thaw);
        cluster.start_all();
        workload.await_progress();
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.rng.random_range(0..700)));
    }

    fn inflict(&mut self, fault: Fault, [victim, second, third]: [&Node; 3]) {
        let (network, others) = (&mut self.network, [second, third].into_iter());
        match fault {
            Fault::Kill => victim.kill(),
            Fault::Terminate => assert!(victim.terminate().success()),
            Fault::Freeze => victim.freeze(),
            Fault::KillTwo => [victim, second].into_iter().for_each(Node::kill),
            Fault::FreezeOneAndKillAnother => {
                victim.freeze();
                second.kill();
            }
            Fault::HangDisk => inject(victim, "hang_disk", STALL_MS),
            Fault::StallArbiter => inject(victim, "stall_arbiter", STALL_MS),
            Fault::CutOff => others.for_each(|other| network.cut(victim, other)),
            Fault::CutOutgoing => others.for_each(|other| network.cut_one_way(victim, other)),
            Fault::CutIncoming => others.for_each(|other| network.cut_one_way(other, victim)),
            Fault::CutFromOne => network.cut(victim, second),
            Fault::CutAllApart => {
                others.for_each(|other| network.cut(victim, other));
                network.cut(second, third);
            }
            Fault::DropDataConnection => network.drop_data_connection(victim, second),
            Fault::CutPower => self.volumes.cut_power(self.cluster),
            Fault::Wipe => {
                victim.kill();
                wipe(victim);
            }
            Fault::CutPowerDuringRefill => {
                self.inflict(Fault::Wipe, [victim, second, third]);
                victim.start();
                self.pause();
                self.volumes.cut_power(self.cluster);
            }
            Fault::DamageStore => {
                victim.kill();
                let files = [
                    ("journal", ".seg"),
                    ("journal", "MANIFEST"),
                    ("index", ".sst"),
                    ("", "identity"),
                ];
                let (folder, suffix) = files.choose(&mut self.rng).unwrap();
                let harm = Harm::ALL.choose(&mut self.rng).unwrap();
                Spot::in_file(victim, folder, "", suffix).suffer(*harm);
            }
        }
    }
}

/// Deals each of these faults once, in an order of the seed's choosing.
fn survive(root: &Root, seed: u64, faults: &[Fault]) {
    println!("replay with PLAIT_SEED={seed}");
    let mut cluster = Cluster::plan(3, &["--allow-drills"]);
    let network = Network::join(root, &mut cluster);
    let volumes = Volumes::attach(root, &mut cluster);
    let syncs = Syncs::intercept(&mut cluster.nodes);
    let mut rng = SmallRng::seed_from_u64(seed);
    if rng.random() {
        syncs.delay();
    }
    let mut deck = faults.to_vec();
    deck.shuffle(&mut rng);

    cluster.start_all();
    let mut workload = Workload::new(&cluster, PARTITIONS).with_clients();
    let mut nemesis = Nemesis {
        cluster: &cluster,
        network,
        volumes: &volumes,
        rng,
    };
    for fault in deck {
        nemesis.strike(fault, &workload);
    }
    workload.verify();
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number")),
    )
}

#[test]
fn every_fault_in_a_random_order_leaves_a_sound_history() {
    as_root(|root| survive(root, setting("PLAIT_SEED").unwrap_or(1), &DECK));
}

/// A node often loses a partition and leads it again between two requests of one connection.
#[test]
#[ignore = "for make soak"]
fn losing_the_majority_again_and_again_leaves_a_sound_history() {
    let faults = [Fault::FreezeOneAndKillAnother, Fault::CutAllApart].repeat(75);
    as_root(|root| survive(root, setting("PLAIT_SEED").unwrap_or(1), &faults));
}

/// Takes one seed after another until `PLAIT_SOAK_SECONDS` have passed.
#[test]
#[ignore = "for make soak"]
fn seed_after_seed_of_faults_leaves_a_sound_history() {
    let duration = Duration::from_secs(setting("PLAIT_SOAK_SECONDS").unwrap_or(600));
    let first = setting("PLAIT_SEED").unwrap_or_else(|| rand::random::<u32>().into());
    let began = Instant::now();
    for seed in first.. {
        let mut has_run = false;
        as_root(|root| {
            announce(&format!("faults: PLAIT_SEED={seed}"));
            survive(root, seed, &DECK);
            has_run = true;
        });
        if !has_run || began.elapsed() >= duration {
            return;
        }
    }
}
