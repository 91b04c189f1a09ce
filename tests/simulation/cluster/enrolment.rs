//! How a blank directory founds the cluster, or joins it.

use plait::cluster::founding::{self, Charter, Founding, Step};
use plait::cluster::{Circumstances, Controller, FOUNDING_SERIAL, Granted, Member, Request};
use plait::ids::{GroupId, NodeId, Serial};
use plait::replica::{Ask, Machine};
use rand::Rng;

use super::{Cluster, Event, Outcome, Task, Ticket, node_id};
use crate::agenda::{MS, Time};
use crate::counts::Count;

const RETRY: Time = 100 * MS;

pub struct Enrolment {
    founding: Founding,
    /// Known from the start in a directory that has renounced an incarnation.
    charter: Option<Charter>,
    granted: Option<Serial>,
    wake_at: Time,
}

impl Cluster {
    fn member(&self, node: usize) -> Member {
        Member {
            node: node_id(node),
            incarnation: self.nodes[node].directory.incarnation,
            peer_address: node.to_string(),
            kafka_address: String::new(),
            http_address: String::new(),
            rack: None,
            kafka_outside_address: None,
        }
    }

    fn enrolment(&mut self, node: usize) -> &mut Enrolment {
        let enrolment = self.nodes[node].enrolment.as_mut();
        enrolment.expect("the node is enrolling")
    }

    pub(super) fn begin_enrolment(&mut self, node: usize) {
        let seeds = (0..self.plan.founders).map(|it| it.to_string()).collect();
        let directory = &self.nodes[node].directory;
        let (me, pledge) = (self.member(node), directory.pledge.clone());
        self.nodes[node].enrolment = Some(Box::new(Enrolment {
            founding: Founding::new(me, seeds, pledge, self.rng.random()),
            charter: directory.charter.clone(),
            granted: None,
            wake_at: Time::MAX,
        }));
        self.enrol_after(node, 0);
    }

    fn enrol_after(&mut self, node: usize, delay: Time) {
        let at = self.now() + delay;
        if at < self.enrolment(node).wake_at {
            self.enrolment(node).wake_at = at;
            self.schedule(node, delay, Task::Enrol);
        }
    }

    pub(super) fn enrol(&mut self, node: usize) {
        let (now, moment) = (self.now(), self.moment(node));
        let enrolment = self.nodes[node].enrolment.as_mut();
        let Some(enrolment) = enrolment.filter(|it| it.wake_at <= now) else {
            return;
        };
        enrolment.wake_at = Time::MAX;
        match (enrolment.charter.clone(), enrolment.granted) {
            (Some(charter), Some(serial)) => {
                self.counts.note(Count::Joins);
                let known = self.state.nodes.iter();
                let contacts = known.map(|(&id, known)| (id, known.serial)).collect();
                self.become_member(node, charter, serial, contacts);
            }
            (Some(charter), None) => self.found_or_join(node, charter),
            (None, _) => {
                enrolment.founding.tick(moment);
                self.take_founding_steps(node);
            }
        }
    }

    fn take_founding_steps(&mut self, node: usize) {
        for step in self.enrolment(node).founding.take_steps() {
            match step {
                Step::Send { seed, request } => {
                    let seed: usize = seed.parse().expect("an address is a node's number");
                    let delay = self.up_to(self.plan.latency);
                    if self.nodes[seed].is_up() && !self.is_cut(node, seed) {
                        let asked = Box::new((node, self.nodes[node].run, request));
                        self.schedule(seed, delay, Task::Question(asked));
                    } else {
                        self.schedule(node, delay, Task::Reply(Box::new((seed, None))));
                    }
                }
                Step::Waiting(_) => {}
                Step::Refused(why) => panic!("founding: n{node} was refused: {why}"),
                Step::Found(charter) => {
                    let first = self.charter.get_or_insert_with(|| charter.clone());
                    assert_eq!(*first, charter, "founding: there are two clusters");
                    self.enrolment(node).charter = Some(charter);
                    self.enrol_after(node, 0);
                }
            }
        }
        if let Some(deadline) = self.enrolment(node).founding.deadline() {
            let delay = self.nodes[node].clock.until(deadline, self.now());
            self.enrol_after(node, delay);
        }
    }

    pub(super) fn answer_founder(
        &mut self,
        seed: usize,
        node: usize,
        run: u64,
        request: founding::Request,
    ) {
        let reply = if let Some(charter) = &self.nodes[seed].directory.charter {
            founding::Reply::member(charter.clone())
        } else {
            let (pledge, reply) = self.enrolment(seed).founding.answer(request);
            if let Some(pledge) = pledge {
                self.nodes[seed].directory.pledge = pledge;
            }
            reply
        };
        if !self.is_cut(seed, node) {
            let delay = self.up_to(self.plan.latency);
            let task = Task::Reply(Box::new((seed, Some(reply))));
            self.agenda.after(delay, Event::Task { node, run, task });
        }
    }

    pub(super) fn hear_seed(&mut self, node: usize, seed: usize, reply: Option<founding::Reply>) {
        let moment = self.moment(node);
        if let Some(enrolment) = &mut self.nodes[node].enrolment {
            enrolment.founding.replied(&seed.to_string(), reply, moment);
            self.take_founding_steps(node);
        }
    }

    fn found_or_join(&mut self, node: usize, charter: Charter) {
        let me = self.member(node);
        if charter.founders.contains(&me) {
            let founders = charter.founders.iter();
            let contacts = founders.map(|it| (it.node, FOUNDING_SERIAL)).collect();
            return self.become_member(node, charter, FOUNDING_SERIAL, contacts);
        }
        let run = self.nodes[node].run;
        self.ask_controller(Request::Join(me), Ticket::Joiner { node, run });
        self.enrol_after(node, RETRY);
    }

    pub(super) fn hear_controller(&mut self, node: usize, run: u64, outcome: Outcome) {
        let Ok(Some(reply)) = outcome else { return };
        let reply = reply.downcast_ref::<<Controller as Machine>::Reply>();
        if let Some(&Ok(Granted::Joined(serial))) = reply
            && self.nodes[node].run == run
            && let Some(enrolment) = &mut self.nodes[node].enrolment
        {
            enrolment.granted = Some(serial);
            let delay = self.up_to(self.plan.latency);
            self.enrol_after(node, delay);
        }
    }

    fn become_member(
        &mut self,
        node: usize,
        charter: Charter,
        serial: Serial,
        contacts: Vec<(NodeId, Serial)>,
    ) {
        trace!(self, "n{node} is a member with serial {serial}");
        self.nodes[node].enrolment = None;
        let directory = &mut self.nodes[node].directory;
        (directory.charter, directory.serial) = (Some(charter), Some(serial));
        directory.contacts = contacts;
        self.assemble(node, serial);
    }

    pub fn ask_controller(&mut self, request: Request, ticket: Ticket) {
        let node = self.route(GroupId::CONTROLLER);
        self.ask_controller_on(node, request, ticket);
    }

    pub fn ask_controller_on(&mut self, node: usize, request: Request, ticket: Ticket) {
        let is_alive = |&id: &NodeId| {
            let process = self.running(node);
            process.is_some_and(|process| process.liveness.status(id).alive)
        };
        let circumstances = Circumstances {
            live: self.state.nodes.keys().copied().filter(is_alive).collect(),
            max_replicas: 100,
        };
        let ask = Ask::Change((request, circumstances));
        self.ask::<Controller>(node, GroupId::CONTROLLER, ask, ticket);
    }
}
