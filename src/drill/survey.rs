//! Asks the cluster what a plan needs to know, and whether it is fit for a drill.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::council::RETRY;
use super::messages::{Contact, Look, Reply, Request};
use super::plan::{self, Quorum, Survey};
use super::scenario::Scenario;
use super::{Drills, Error, words};
use crate::auth::{Operation, Principal, Resource};
use crate::broker::{self, TopicRef};
use crate::client::drills::{DrillPlan, DrillRequest, FaultKind};
use crate::cluster::Placement;
use crate::ids::{GroupId, NodeId, PartitionIndex, Service, TopicId};

/// For what only a healthy cluster answers, so that an unhealthy one is refused soon.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Prospect {
    pub scenario: Scenario,
    pub plan: DrillPlan,
    pub aim: Option<(TopicId, PartitionIndex)>,
    pub nodes: Vec<Contact>,
    /// The highest id that any node knows of.
    pub last_drill: u64,
}

impl Drills {
    pub(super) fn contacts(&self) -> Vec<Contact> {
        let state = self.broker.hosted().state();
        let each = state.nodes.values().map(|known| Contact {
            node: known.member.node,
            peer_address: known.member.peer_address.clone(),
            http_address: known.member.http_address.clone(),
        });
        each.collect()
    }

    fn quorum(&self, name: String, placement: &Placement) -> Quorum {
        Quorum {
            name,
            voters: placement.replicas.iter().map(|id| id.node()).collect(),
            leader: self.broker.leading_node(placement.group),
        }
    }

    /// Without the consumer groups.
    pub(super) fn survey(&self) -> Survey {
        let state = self.broker.hosted().state();
        let controller = self.broker.leading_node(GroupId::CONTROLLER);
        let mut survey = Survey {
            controller,
            ..Survey::default()
        };
        let nodes = state.nodes.iter();
        survey.nodes = nodes
            .map(|(id, it)| (*id, it.member.rack.clone()))
            .collect();
        for topic in state.topics() {
            for (index, placement) in topic.partitions.iter().enumerate() {
                let name = format!("{}/{index}", topic.name);
                survey.partitions.push(self.quorum(name, placement));
            }
        }
        survey.internal.push(Quorum {
            name: "the controller".into(),
            voters: state
                .controller()
                .voters
                .iter()
                .map(|id| id.node())
                .collect(),
            leader: controller,
        });
        for shard in &state.shards {
            let name = shard.group.service().map(|service| format!("a {service}"));
            let name = name.unwrap_or_default();
            survey.internal.push(self.quorum(name, shard));
        }
        survey
    }

    pub(super) async fn prospect(
        &self,
        who: &Principal,
        request: &DrillRequest,
    ) -> Result<Prospect, Error> {
        self.broker
            .authorize(who, Operation::Alter, Resource::Cluster)?;
        let scenario = Scenario::of(request).map_err(Error::Invalid)?;
        self.aim(who, request)?;
        let nodes = self.contacts();
        let (looks, groups) = tokio::join!(
            self.settled_looks(&nodes),
            timeout(PATIENCE, self.broker.groups(who))
        );
        let aim = self.aim(who, request)?;

        let mut survey = self.survey();
        let groups = groups.ok().and_then(Result::ok);
        for group in groups.iter().flatten() {
            let shard = Service::Groups.shard_for(&group.name);
            let coordinator = self.broker.leading_node(shard);
            survey.groups.push((group.name.clone(), coordinator));
        }
        let mut plan = survey.plan(&scenario, aim.as_ref().map(|aim| &aim.2), request.node);
        if groups.is_none() {
            let why = "the consumer groups could not be listed, so some may be affected";
            plan.warnings.push(why.into());
        }
        if let Some((_, partition, quorum)) = &aim {
            (plan.topic, plan.partition) = (request.topic.clone(), Some(*partition));
            let moves = plan.steps.iter().any(|it| it.fault == FaultKind::Transfer);
            if moves && plan.partitions_led.count == 0 {
                plan::count(&mut plan.partitions_led, &quorum.name);
            }
        }

        let known = looks.iter().filter_map(|(_, look)| look.as_ref());
        let last_drill = known.map(|look| look.last_drill).max().unwrap_or_default();
        if last_drill > self.last_finished() {
            let _ = timeout(PATIENCE, self.broker.catch_up_with_controller()).await;
        }
        if last_drill > self.last_finished() {
            plan.refusals = vec![format!(
                "drill {last_drill} is running; wait for it, or end it with `plait drill abort`"
            )];
        } else {
            let mut unfit = self.unfitness(&plan, &looks);
            if !self.broker.settings().security.lets_nodes_use_http() {
                let why =
                    "its load must be let in at the HTTP ports, which takes tls_cert and peer_ca";
                unfit.push(why.into());
            }
            unfit.append(&mut plan.refusals);
            plan.refusals = unfit;
        }
        Ok(Prospect {
            scenario,
            plan,
            aim: aim.map(|(topic, partition, _)| (topic, partition)),
            nodes,
            last_drill: last_drill.max(self.last_finished()),
        })
    }

    /// A healthy cluster looks otherwise for a moment whenever leadership returns to a preferred
    /// replica, as it does some seconds after a drill. So a problem must last to count.
    async fn settled_looks(&self, nodes: &[Contact]) -> Vec<(NodeId, Option<Look>)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let looks = join_all(nodes.iter().map(|contact| self.look_at(contact))).await;
            let is_well =
                |look: &Option<Look>| look.as_ref().is_some_and(|it| it.problem.is_none());
            if looks.iter().all(|(_, look)| is_well(look)) || Instant::now() >= deadline {
                return looks;
            }
            sleep(RETRY).await;
        }
    }

    async fn look_at(&self, contact: &Contact) -> (NodeId, Option<Look>) {
        match self.ask(contact, Request::Look(None), PATIENCE).await {
            Ok(Reply::Look(look)) => (contact.node, Some(look)),
            _ => (contact.node, None),
        }
    }

    fn aim(
        &self,
        who: &Principal,
        request: &DrillRequest,
    ) -> Result<Option<(TopicId, PartitionIndex, Quorum)>, Error> {
        let Some(name) = &request.topic else {
            return match request.partition {
                Some(_) => Err(Error::Invalid("a partition needs its topic".into())),
                None => Ok(None),
            };
        };
        let topic = self.broker.topic(who, TopicRef::Name(name))?;
        let index = i32::try_from(request.partition.unwrap_or(0));
        let index = PartitionIndex(index.unwrap_or(i32::MAX));
        let placement = topic.partition(index);
        let placement = placement.ok_or(broker::Error::UnknownPartition(index))?;
        let quorum = self.quorum(format!("{name}/{index}"), placement);
        Ok(Some((topic.id, index, quorum)))
    }

    /// Why the cluster cannot take this plan now, though it may later.
    fn unfitness(&self, plan: &DrillPlan, looks: &[(NodeId, Option<Look>)]) -> Vec<String> {
        let those = |are: &dyn Fn(NodeId, Option<&Look>) -> bool| {
            let found = looks
                .iter()
                .filter(|(node, look)| are(*node, look.as_ref()));
            let found = Vec::from_iter(found.map(|(node, _)| *node));
            (!found.is_empty()).then(|| words::nodes(&found))
        };
        let mut why = Vec::new();
        let unwilling = those(&|_, look| look.is_some_and(|look| !look.allows_drills));
        why.extend(unwilling.map(|nodes| format!("{nodes} must be started with --allow-drills")));
        let is_frozen = |node| {
            let mut freezes = plan.steps.iter().filter(|it| it.fault == FaultKind::Freeze);
            freezes.any(|step| step.victims.contains(&node))
        };
        let first = those(&|node, look| is_frozen(node) && look.is_some_and(|it| it.is_init));
        why.extend(first.map(|nodes| {
            format!(
                "process 1 cannot be frozen; run {nodes} under an init, such as Docker's --init"
            )
        }));

        let silent = those(&|_, look| look.is_none()).map(|it| format!("no answer from {it}"));
        let mut theirs = looks
            .iter()
            .filter_map(|(_, look)| look.as_ref()?.problem.clone());
        let problem = silent.or_else(|| theirs.next());
        let problem = problem.map(|problem| format!("the cluster is not healthy: {problem}"));
        why.extend(self.membership_change().or(problem));
        why
    }

    /// While there is one, nobody can say which nodes make a majority.
    pub(super) fn membership_change(&self) -> Option<String> {
        let state = self.broker.hosted().state();
        let is_moving = || state.all_placements().any(|it| it.movement.is_some());
        let what = match state.resting().next() {
            Some(node) => format!("node {node} is drained or leaving"),
            None if state.roster.is_rebalancing || is_moving() => "replicas are moving".into(),
            None => return None,
        };
        Some(format!("a change of membership is under way: {what}"))
    }
}
