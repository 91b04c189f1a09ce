//! Tellers move money between accounts, each transfer in a transaction, while nodes are killed and
//! cut off.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::{Cluster, PATIENCE, wait_for, wait_until};
use crate::rig::network::Network;
use crate::rig::root::as_root;

const TOPIC: &str = "ledger";
/// Each is a partition. Each teller also keeps its last transfer as the group's offset in one.
const ACCOUNTS: i32 = 3;
/// A teller that waits longer starts afresh, and does not learn how its transfer ended.
const GIVE_UP: Duration = Duration::from_secs(3);

/// A teller, and its count of transfers.
type Transfer = (i32, i64);
/// Whether each committed, for those whose teller was told.
type Told = BTreeMap<Transfer, bool>;
/// The amounts of each transfer.
type Ledger = BTreeMap<Transfer, Vec<i64>>;

struct Bank {
    config: ClientConfig,
    is_closing: AtomicBool,
    committed: [AtomicUsize; ACCOUNTS as usize],
}

/// Lets the tellers go even if the test fails.
struct Closing<'a>(&'a Bank);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.is_closing.store(true, SeqCst);
    }
}

impl Bank {
    fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.config.clone();
        config
            .set("group.id", "tellers")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "20");
        config.set("isolation.level", isolation).create().unwrap()
    }

    /// It fences the teller's last producer, and aborts what that left open.
    fn hire(&self, teller: i32) -> BaseProducer {
        let mut config = self.config.clone();
        config.set("transactional.id", format!("teller-{teller}"));
        wait_for("a teller to start", || {
            let producer: BaseProducer = config.create().unwrap();
            producer.init_transactions(GIVE_UP).map(|()| producer)
        })
    }

    fn serve(&self, teller: i32) -> Told {
        let (mut told, mut producer) = (Told::new(), self.hire(teller));
        let group = self.consumer("read_committed");
        for count in (1..).take_while(|_| !self.is_closing.load(SeqCst)) {
            let commits = count % 5 != 0;
            if transfer(&producer, &group, (teller, count), commits).is_ok() {
                told.insert((teller, count), commits);
                self.committed[teller as usize].fetch_add(commits.into(), SeqCst);
            } else {
                producer = self.hire(teller);
            }
        }
        drop(self.hire(teller));
        told
    }

    fn await_progress(&self) {
        for committed in &self.committed {
            let goal = committed.load(SeqCst) + 5;
            wait_until("more transfers", || committed.load(SeqCst) >= goal);
        }
    }

    fn read(&self, isolation: &str) -> Ledger {
        let (consumer, mut ledger, mut ended) = (self.consumer(isolation), Ledger::new(), 0);
        consumer.assign(&accounts()).unwrap();
        wait_until("the ends of the accounts", || {
            while let Some(polled) = consumer.poll(Duration::from_millis(20)) {
                ended += i32::from(matches!(polled, Err(KafkaError::PartitionEOF(_))));
                if let Ok(message) = polled {
                    let (transfer, amount) =
                        serde_json::from_slice(message.payload().unwrap()).unwrap();
                    ledger.entry(transfer).or_default().push(amount);
                }
            }
            ended >= ACCOUNTS
        });
        ledger
    }
}

fn accounts() -> TopicPartitionList {
    let mut all = TopicPartitionList::new();
    for account in 0..ACCOUNTS {
        (all.add_partition_offset(TOPIC, account, Offset::Beginning)).unwrap();
    }
    all
}

/// One that is to abort takes the money and does not pay it in.
fn transfer(
    producer: &BaseProducer,
    group: &BaseConsumer,
    (teller, count): Transfer,
    commits: bool,
) -> KafkaResult<()> {
    producer.begin_transaction()?;
    for (leg, amount) in [(0, -count), (1, count * i64::from(commits))] {
        let value = serde_json::to_string(&((teller, count), amount)).unwrap();
        let record = BaseRecord::<(), str>::to(TOPIC).payload(&value);
        let record = record.partition((count as i32 + leg) % ACCOUNTS);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(TOPIC, teller, Offset::Offset(count))?;
    producer.send_offsets_to_transaction(&offsets, &group.group_metadata().unwrap(), GIVE_UP)?;
    // The binding's own `flush` polls for 100 ms at a time.
    let deadline = Instant::now() + GIVE_UP;
    while producer.in_flight_count() > 0 && Instant::now() < deadline {
        producer.poll(Duration::from_millis(2));
    }
    match commits {
        true => producer.commit_transaction(GIVE_UP),
        false => producer.abort_transaction(GIVE_UP),
    }
}

fn audit(ledger: &Ledger, told: &Told) -> Result<(), String> {
    let total: i64 = ledger.values().flatten().sum();
    let is_torn = |legs: &Vec<i64>| legs.len() != 2 || legs[0] != -legs[1];
    if total != 0 {
        Err(format!("the total is off by {total}"))
    } else if let Some(torn) = ledger.iter().find(|(_, legs)| is_torn(legs)) {
        Err(format!("{torn:?} is torn"))
    } else if let Some(lie) = (told.iter()).find(|&(id, &told)| ledger.contains_key(id) != told) {
        Err(format!("{lie:?} is not what became of it"))
    } else {
        Ok(())
    }
}

#[test]
fn a_bank_keeps_its_total_through_kills_and_cuts() {
    as_root(|root| {
        let mut cluster = Cluster::plan(3, &[]);
        let network = Network::join(root, &mut cluster);
        cluster.start_all();
        cluster.create_topic(TOPIC, ACCOUNTS as u32);
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", cluster.bootstrap())
            .set("reconnect.backoff.max.ms", "200")
            .set("retry.backoff.max.ms", "200");
        let bank = &Bank {
            config,
            is_closing: AtomicBool::new(false),
            committed: Default::default(),
        };

        let told = std::thread::scope(|scope| {
            let closing = Closing(bank);
            let tellers =
                Vec::from_iter((0..ACCOUNTS).map(|it| scope.spawn(move || bank.serve(it))));
            bank.await_progress();
            for victim in &cluster.nodes {
                victim.kill();
                bank.await_progress();
                victim.start();
                cluster.wait_until_healthy();
                let others = cluster.nodes.iter().filter(|other| other.id != victim.id);
                others.for_each(|other| network.cut(victim, other));
                bank.await_progress();
                network.heal();
            }
            cluster.kill_all();
            cluster.start_all();
            bank.await_progress();
            drop(closing);
            Told::from_iter(tellers.into_iter().flat_map(|it| it.join().unwrap()))
        });

        let ledger = bank.read("read_committed");
        println!("{} transfers were committed", ledger.len());
        assert_eq!(audit(&ledger, &told), Ok(()));
        let offsets = (bank.consumer("read_committed")).committed_offsets(accounts(), PATIENCE);
        for own in offsets.unwrap().elements() {
            let last = ledger
                .keys()
                .rfind(|&&(teller, _)| teller == own.partition());
            assert_eq!(own.offset(), Offset::Offset(last.unwrap().1));
        }
        let dirty = audit(&bank.read("read_uncommitted"), &told).unwrap_err();
        assert!(dirty.contains("the total is off"), "{dirty}");
    });
}
