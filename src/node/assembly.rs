//! Start-up: from a data directory to running replicas that talk to their peers.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, bail};
use tokio::runtime::Handle;

use super::doorkeeper::Doorkeeper;
use super::host::{NodeHost, halt, start_afresh};
use super::identity::DataDir;
use super::reconcile::{Reconciler, controller_write};
use super::{arbiters, chores};
use crate::broker::{Admission, Broker, Hosted};
use crate::cluster::Controller;
use crate::config::Settings;
use crate::fault::{Switches, Vitals};
use crate::ids::{GroupId, ReplicaId};
use crate::peer::{self, Peers, Port};
use crate::replica::{Core, Machine, Site, Throttle, Ticket, Tuning};
use crate::storage::{self, OpenError, RecoveredGroup, Store, TailCache, Write};
use crate::with_machine;

/// The memory budget is shared out in parts of this many. The rest is for replicas and threads.
const PARTS: usize = 48;
const IN_FLIGHT_PARTS: usize = 16;
const TAIL_CACHE_PARTS: usize = 6;
const INDEX_PARTS: usize = 6;
const JOURNAL_QUEUE_PARTS: usize = 4;
const PEER_QUEUE_PARTS: usize = 3;
/// These two come on top of the budget, and are used only while peers are stuck or the node is
/// overloaded. They grow with it, but never shrink below what the default gives.
const PEER_CONTROL_PARTS: usize = 8;
const PEER_CALL_PARTS: usize = 20;
const LEAST_PEER_PART_BYTES: usize = 8 << 20;

pub(super) struct Running {
    pub broker: Broker,
    pub runtimes: Vec<Handle>,
}

/// Starts a recovered replica, whatever its machine.
type Start = Box<dyn FnOnce(&Hosted) + Send>;

struct Recovered {
    store: Store,
    controller: Option<Core<Controller, Ticket<Controller>>>,
    others: Vec<Start>,
    reconciler: Reconciler,
}

pub(super) async fn start(
    settings: &Settings,
    dir: &Arc<DataDir>,
    door: &Doorkeeper,
    port: &Port,
    slot: &Arc<OnceLock<Broker>>,
) -> anyhow::Result<Running> {
    let share = |parts| settings.memory_budget_bytes / PARTS * parts;
    let (vitals, switches) = (Arc::<Vitals>::default(), Arc::<Switches>::default());
    let cache = TailCache::new(share(TAIL_CACHE_PARTS));

    let (charter, own, recovered) = loop {
        let (charter, serial) = door.enrol().await?;
        // Not before the cluster has taken the new incarnation, which shows that it can refill it.
        if !dir.identity().has_store && Store::exists(&dir.path) {
            let kept = Store::set_aside(&dir.path).context("cannot set the old files aside")?;
            tracing::warn!("keeping the old files in {kept:?} until this node has refilled");
            metrics::counter!("plait_storage_set_aside_total").increment(1);
        }
        let own = ReplicaId::new(settings.node_id, serial);
        let slot = slot.clone();
        let options = storage::Options {
            data_dir: dir.path.clone(),
            index_memory_bytes: share(INDEX_PARTS),
            queue_bytes: share(JOURNAL_QUEUE_PARTS),
            disk_reserve_bytes: settings.disk_reserve_bytes,
            vitals: vitals.clone(),
            switches: switches.clone(),
            on_damage: Box::new(move |group, index| {
                if let Some(broker) = slot.get() {
                    broker.hosted().damaged(group, index);
                }
            }),
            on_failure: Box::new(|why| halt(&why)),
        };
        let (cache, had_store) = (cache.clone(), dir.identity().has_store);
        let recovery = move || recover(options, had_store, own, &cache);
        match tokio::task::spawn_blocking(recovery).await? {
            Ok(recovered) => break (charter, own, recovered),
            Err(OpenError::Damaged(why)) if dir.identity().contacts.is_empty() => {
                bail!("{why}; there is no other node to refill from, so restore it from a backup")
            }
            Err(OpenError::Damaged(why)) => {
                tracing::error!("{why}; this node will refill from the others");
                dir.renounce_once_enrolled();
            }
            Err(error) => return Err(error.into()),
        }
    };
    let store = recovered.store;
    let recovered_frame = store.synced_frame();
    dir.update(|identity| identity.has_store = true)?;
    let controller = match recovered.controller {
        Some(controller) => controller,
        None => create(controller_write(&charter, own), &store, &cache)?,
    };

    let (arbiters, runtimes) = arbiters::start(&vitals).await?;
    let peer_part_bytes = share(1).max(LEAST_PEER_PART_BYTES);
    let peers = Peers::new(peer::Options {
        cluster: charter.cluster,
        node: settings.node_id,
        serial: own.serial(),
        advertise: settings.peer_advertise.clone(),
        recovered_frame,
        witnesses: dir.read_or_default(chores::WITNESSES)?,
        queue_bytes: share(PEER_QUEUE_PARTS),
        control_bytes: peer_part_bytes * PEER_CONTROL_PARTS,
        call_bytes: peer_part_bytes * PEER_CALL_PARTS,
        vitals,
        tls: door.tls.clone(),
        runtimes: runtimes.clone(),
    });
    let lost_dir = dir.clone();
    let on_lost_data = Box::new(move |group| {
        let why = format!("group {group}'s leader knows of entries that this node has lost");
        start_afresh(&lost_dir, &why)
    });
    let moves = Throttle::new(settings.rebalance_rate_bytes);
    let site = Site::new(settings.node_id, store, peers.clone(), moves, on_lost_data);
    let hosted = Hosted::new(Arc::new(site), controller, arbiters);
    for start in recovered.others {
        start(&hosted);
    }
    let admission = Admission::new(share(IN_FLIGHT_PARTS), settings.max_connections);
    let broker = Broker::new(
        settings.clone(),
        &charter,
        hosted,
        switches,
        admission,
        door.tls.clone(),
    );
    let broker = slot.get_or_init(|| broker).clone();

    chores::start(&broker, dir, recovered.reconciler, cache);
    for contact in dir.identity().contacts {
        peers.introduce(contact.node, contact.serial, &contact.address);
    }
    let host = NodeHost {
        broker: broker.clone(),
        dir: dir.clone(),
    };
    peers.start(port, Arc::new(host));
    Ok(Running { broker, runtimes })
}

fn recover(
    options: storage::Options,
    had_store: bool,
    own: ReplicaId,
    cache: &Arc<TailCache>,
) -> Result<Recovered, OpenError> {
    fn core<M: Machine>(
        stored: RecoveredGroup,
        cache: &Arc<TailCache>,
    ) -> Result<Core<M, Ticket<M>>, OpenError> {
        let group = stored.group;
        Core::recover(stored, cache.tail(), Tuning::of::<M>(), rand::random())
            .map_err(|why| OpenError::Unusable(format!("group {group} cannot be opened: {why}")))
    }

    if had_store && !Store::exists(&options.data_dir) {
        let shown = options.data_dir.display();
        let why = format!("the journal and the index are gone from {shown}");
        return Err(OpenError::Damaged(why));
    }
    let mut reconciler = Reconciler::new(own);
    let (mut controller, mut others) = (None, Vec::new());
    let store = Store::open(options, &mut |stored| {
        reconciler.recovered(&stored);
        match stored.group {
            GroupId::NODE => {}
            GroupId::CONTROLLER => controller = Some(core(stored, cache)),
            group => others.push(with_machine!(group, M => {
                let core = core::<M>(stored, cache);
                core.map(|core| Box::new(|hosted: &Hosted| hosted.start(core)) as Start)
            })),
        }
    })?;
    Ok(Recovered {
        store,
        controller: controller.transpose()?,
        others: others.into_iter().collect::<Result<_, _>>()?,
        reconciler,
    })
}

/// Queues the write that creates a replica, and returns its core.
pub(super) fn create<M: Machine>(
    write: Write,
    store: &Store,
    cache: &Arc<TailCache>,
) -> anyhow::Result<Core<M, Ticket<M>>> {
    let core = Core::create(&write, cache.tail(), Tuning::of::<M>(), rand::random());
    store.write(write, None);
    core.map_err(|why| anyhow!("cannot create a replica: {why}"))
}
