//! How a data directory comes to be a member: it founds a cluster with its seeds, or joins theirs.
//! Also the answers that it gives to others who try.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::identity::{Contact, DataDir};
use super::seeds;
use crate::broker::{Broker, Error};
use crate::cluster::founding::{self, Charter, Founding, Step};
use crate::cluster::{FOUNDING_SERIAL, Granted, Member, Request};
use crate::config::Settings;
use crate::drill::Drills;
use crate::ids::{ClusterId, Moment, Serial};
use crate::peer::{Greeter, greet};
use crate::replica::to_cbor;
use crate::tls::Tls;

/// Paxos's promises, in a file of their own.
pub(super) const PLEDGE: &str = "pledge";
const QUESTION_LIMIT: Duration = Duration::from_secs(1);
/// A start is held no longer than this by a seed that does not answer.
const START_CHECK_LIMIT: Duration = Duration::from_millis(200);
const JOIN_LIMIT: Duration = Duration::from_secs(7);
const RETRY: Duration = Duration::from_millis(100);
/// A node that has just died may still count as running, so a refusal must last this long.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Debug, Encode, Decode)]
pub(super) enum Greeting {
    #[n(0)]
    Found(#[n(0)] founding::Request),
    #[n(1)]
    WhichCluster,
    #[n(90)]
    Drill(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>),
    #[n(2)]
    Join(#[n(0)] ClusterId, #[n(1)] Member),
    /// From a member of this cluster that has lost touch with it.
    #[n(3)]
    Where(#[n(0)] ClusterId),
}

#[derive(Debug, Encode, Decode)]
pub(super) enum Answer {
    #[n(0)]
    Found(#[n(0)] founding::Reply),
    #[n(1)]
    Cluster(#[n(0)] Charter),
    #[n(90)]
    Drill(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>),
    #[n(2)]
    Joined(#[n(0)] Serial, #[n(1)] Vec<Contact>),
    #[n(3)]
    Refused(#[n(0)] String),
    #[n(4)]
    NotYet(#[n(0)] String),
    /// The node that answers, and the others as it knows them.
    #[n(5)]
    Whereabouts(#[n(0)] Vec<Contact>),
}

async fn ask(tls: &Tls, address: &str, greeting: &Greeting, limit: Duration) -> Option<Answer> {
    let answer = timeout(limit, greet(tls, address, to_cbor(greeting))).await;
    let answer = answer.ok()?.inspect_err(|error| complain(address, error));
    minicbor::decode(&answer.ok()?).ok()
}

/// A node that cannot get past TLS would otherwise seem only to wait. It asks many times a second.
fn complain(address: &str, error: &std::io::Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if error.kind() == std::io::ErrorKind::InvalidData
        && last.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY)
    {
        *last = Some(Instant::now());
        tracing::warn!(address, %error, "cannot talk to a seed; check that both have the same peer_ca");
    }
}

/// The answers of every node that a seed stands for.
async fn ask_each(tls: &Tls, seed: &str, greeting: &Greeting, limit: Duration) -> Vec<Answer> {
    let addresses = seeds::expand(seed).await;
    let asking = addresses
        .iter()
        .map(|address| ask(tls, address, greeting, limit));
    join_all(asking).await.into_iter().flatten().collect()
}

pub(super) struct Doorkeeper {
    settings: Settings,
    dir: Arc<DataDir>,
    founding: Mutex<Founding>,
    /// Empty until the node is running.
    pub drills: Arc<OnceLock<Drills>>,
    broker: Arc<OnceLock<Broker>>,
    pub tls: Tls,
}

impl Doorkeeper {
    pub fn new(
        settings: &Settings,
        dir: Arc<DataDir>,
        broker: Arc<OnceLock<Broker>>,
        tls: Tls,
    ) -> anyhow::Result<Arc<Self>> {
        let (me, pledge) = (dir.member(settings), dir.read_or_default(PLEDGE)?);
        let founding = Founding::new(me, settings.seeds.clone(), pledge, rand::random());
        Ok(Arc::new(Self {
            settings: settings.clone(),
            dir,
            founding: Mutex::new(founding),
            drills: Arc::default(),
            broker,
            tls,
        }))
    }

    pub fn greeter(self: &Arc<Self>) -> Greeter {
        let door = self.clone();
        Arc::new(move |request: Bytes| {
            let door = door.clone();
            async move { to_cbor(&door.answer(&request).await) }.boxed()
        })
    }

    async fn answer(&self, request: &[u8]) -> Answer {
        let Ok(greeting) = minicbor::decode(request) else {
            return Answer::NotYet("it cannot read this node's greeting".into());
        };
        let identity = self.dir.identity();
        match (greeting, identity.charter) {
            (Greeting::Found(_), Some(charter)) => Answer::Found(founding::Reply::member(charter)),
            (Greeting::Found(request), None) if identity.is_blank => {
                // Held while syncing, so that no reply overtakes the promise before it.
                let mut founding = self.founding.lock();
                let (pledge, reply) = founding.answer(request);
                if let Some(Err(error)) = pledge.map(|pledge| self.dir.write(PLEDGE, &pledge)) {
                    super::host::halt(&format!("{error:#}"));
                }
                Answer::Found(reply)
            }
            (Greeting::Drill(request), _) => match self.drills.get() {
                Some(drills) => Answer::Drill(drills.answer(&request).await),
                None => Answer::NotYet("it is starting".into()),
            },
            (Greeting::WhichCluster, Some(charter)) => Answer::Cluster(charter),
            (Greeting::Join(cluster, member), Some(charter)) if cluster == charter.cluster => {
                self.admit(member).await
            }
            (Greeting::Where(cluster), Some(charter)) if cluster == charter.cluster => {
                Answer::Whereabouts(self.whereabouts())
            }
            (Greeting::Join(..) | Greeting::Where(_), Some(charter)) => {
                Answer::NotYet(format!("it belongs to cluster {}", charter.cluster))
            }
            (_, None) => Answer::NotYet("it has not joined a cluster itself".into()),
        }
    }

    async fn admit(&self, member: Member) -> Answer {
        let Some(broker) = self.broker.get() else {
            return Answer::NotYet("it is starting".into());
        };
        let node = member.node;
        match broker.ask_controller(Request::Join(member)).await {
            Ok(Granted::Joined(serial)) => {
                tracing::info!(%node, "a node has joined");
                Answer::Joined(serial, Contact::all_but(node, &broker.hosted().state()))
            }
            Err(Error::InvalidRequest(why)) => Answer::Refused(why),
            Err(error) => Answer::NotYet(error.to_string()),
            Ok(_) => Answer::NotYet("the controller's answer made no sense".into()),
        }
    }

    /// Returns once the directory is a member, with its cluster's charter and its serial.
    pub async fn enrol(&self) -> anyhow::Result<(Charter, Serial)> {
        let identity = self.dir.identity();
        let charter = match identity.charter {
            Some(charter) => {
                self.check_seeds(charter.cluster, START_CHECK_LIMIT).await?;
                charter
            }
            None if identity.is_blank => self.found().await?,
            None => self.find_cluster().await,
        };
        if let Some(serial) = identity.serial {
            return Ok((charter, serial));
        }

        let me = self.dir.member(&self.settings);
        let is_me = |founder: &Member| founder.incarnation == me.incarnation;
        let (serial, contacts) = if charter.founders.iter().any(is_me) {
            let others = charter.founders.iter().filter(|founder| !is_me(founder));
            let contacts = others.map(|founder| Contact {
                node: founder.node,
                serial: FOUNDING_SERIAL,
                address: founder.peer_address.clone(),
            });
            tracing::info!(cluster = %charter.cluster, "founded the cluster");
            (FOUNDING_SERIAL, contacts.collect())
        } else {
            let joined = self.join(charter.cluster, me).await?;
            tracing::info!(cluster = %charter.cluster, "joined the cluster");
            joined
        };
        self.dir.update(|identity| {
            (identity.is_blank, identity.charter) = (false, Some(charter.clone()));
            (identity.serial, identity.contacts) = (Some(serial), contacts);
        })?;
        Ok((charter, serial))
    }

    async fn found(&self) -> anyhow::Result<Charter> {
        let (mut questions, mut warned) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let (steps, deadline) = {
                let mut founding = self.founding.lock();
                founding.tick(Moment::now());
                (founding.take_steps(), founding.deadline())
            };
            for step in steps {
                match step {
                    Step::Send { seed, request } => questions.push(async move {
                        let greeting = Greeting::Found(request);
                        let answers = ask_each(&self.tls, &seed, &greeting, QUESTION_LIMIT).await;
                        let replies = answers.into_iter().filter_map(|answer| match answer {
                            Answer::Found(reply) => Some(reply),
                            _ => None,
                        });
                        (seed, seeds::speak_as_one(replies))
                    }),
                    Step::Waiting(why) => tracing::info!("{why}"),
                    Step::Found(charter) => return Ok(charter),
                    Step::Refused(why) => bail!(why),
                }
            }
            let wake_at = deadline.unwrap_or(Moment::now() + RETRY).instant();
            tokio::select! {
                Some((seed, reply)) = questions.next() => {
                    let reply = reply.unwrap_or_else(|why| {
                        if warned.insert(seed.clone()) {
                            tracing::warn!("the seed {seed} {why}");
                        }
                        None
                    });
                    self.founding.lock().replied(&seed, reply, Moment::now());
                }
                () = sleep_until(wake_at.into()) => {}
            }
        }
    }

    async fn clusters_of_seeds(&self, limit: Duration) -> Vec<Charter> {
        let seeds = self.settings.seeds.iter();
        let asking = seeds.map(|seed| {
            timeout(
                limit * 2,
                ask_each(&self.tls, seed, &Greeting::WhichCluster, limit),
            )
        });
        let charters = join_all(asking).await.into_iter().filter_map(|answers| {
            answers.ok()?.into_iter().find_map(|answer| match answer {
                Answer::Cluster(charter) => Some(charter),
                _ => None,
            })
        });
        charters.collect()
    }

    /// For a directory that has forgotten its cluster, and so must never found one.
    async fn find_cluster(&self) -> Charter {
        let seeds = self.settings.seeds.join(", ");
        tracing::info!("waiting for a member of the cluster among the seeds {seeds}");
        loop {
            if let Some(charter) = self.clusters_of_seeds(QUESTION_LIMIT).await.pop() {
                return charter;
            }
            sleep(RETRY).await;
        }
    }

    async fn join(&self, cluster: ClusterId, me: Member) -> anyhow::Result<(Serial, Vec<Contact>)> {
        let (own, greeting) = (me.peer_address.clone(), Greeting::Join(cluster, me));
        let (mut refused_since, mut last_report) = (None, String::new());
        loop {
            let seeds = join_all(self.settings.seeds.iter().map(|seed| seeds::expand(seed))).await;
            let known = self.dir.identity().contacts.into_iter();
            let mut addresses = BTreeSet::from_iter(seeds.concat());
            addresses.extend(known.map(|contact| contact.address));
            addresses.remove(&own);
            let mut reasons = Vec::new();
            for address in &addresses {
                let reason = match ask(&self.tls, address, &greeting, JOIN_LIMIT).await {
                    Some(Answer::Joined(serial, contacts)) => return Ok((serial, contacts)),
                    Some(Answer::Refused(why)) => {
                        let since = refused_since.get_or_insert_with(Instant::now);
                        if since.elapsed() > REFUSAL_PATIENCE {
                            bail!("the cluster refused this node: {why}");
                        }
                        why
                    }
                    Some(Answer::NotYet(why)) => why,
                    _ => "no answer".into(),
                };
                reasons.push(format!("{address}: {reason:?}"));
            }
            let report = reasons.join("; ");
            if report != last_report {
                tracing::info!("waiting to join cluster {cluster} through {report}");
                last_report = report;
            }
            sleep(RETRY).await;
        }
    }

    /// Fails if most of the seeds belong to another cluster than the directory does.
    async fn check_seeds(&self, own: ClusterId, limit: Duration) -> anyhow::Result<()> {
        let mut others = self.clusters_of_seeds(limit).await;
        others.retain(|charter| charter.cluster != own);
        match others.first() {
            Some(other) if others.len() * 2 > self.settings.seeds.len() => Err(anyhow!(
                "{} holds data of another cluster: it belongs to {own}, and the seeds to {}; \
                 check data_dir and seeds",
                self.dir.path.display(),
                other.cluster
            )),
            _ => Ok(()),
        }
    }

    /// This node, and those whose present addresses it knows because it is in touch with them.
    fn whereabouts(&self) -> Vec<Contact> {
        let own = self.dir.identity().serial.map(|serial| Contact {
            node: self.settings.node_id,
            serial,
            address: self.settings.peer_advertise.clone(),
        });
        let peers = self
            .broker
            .get()
            .map(|it| it.hosted().site.peers.in_touch());
        let others = peers
            .into_iter()
            .flatten()
            .map(|(node, serial, address)| Contact {
                node,
                serial,
                address,
            });
        own.into_iter().chain(others).collect()
    }

    /// A node that has moved dials the others, and so tells them. If they have moved too, and
    /// there is no controller to say where, only the seeds can.
    async fn find_the_missing(&self, broker: &Broker) {
        let Some(charter) = self.dir.identity().charter.filter(|_| !broker.is_ready()) else {
            return;
        };
        let (greeting, seeds) = (Greeting::Where(charter.cluster), self.settings.seeds.iter());
        let asking = seeds.map(|seed| ask_each(&self.tls, seed, &greeting, QUESTION_LIMIT));
        for answer in join_all(asking).await.into_iter().flatten() {
            let Answer::Whereabouts(contacts) = answer else {
                continue;
            };
            for Contact {
                node,
                serial,
                address,
            } in contacts
            {
                broker.hosted().site.peers.redirect(node, serial, &address);
            }
        }
    }

    /// The seeds may come up after this node, so it asks again while it has no controller.
    pub async fn await_foreign_seeds(&self, broker: &Broker) -> anyhow::Error {
        loop {
            sleep(RECHECK).await;
            self.find_the_missing(broker).await;
            if !broker.is_ready()
                && let Some(charter) = self.dir.identity().charter
                && let Err(error) = self.check_seeds(charter.cluster, QUESTION_LIMIT).await
            {
                return error;
            }
        }
    }
}
