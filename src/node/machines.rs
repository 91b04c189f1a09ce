//! Which state machine each Raft group runs, apart from the controller's.

/// Evaluates an expression in which `$machine` is the type of a group's state machine.
#[macro_export]
macro_rules! with_machine {
    ($group:expr, $machine:ident => $body:expr) => {
        match $crate::ids::GroupId::service($group) {
            None => {
                type $machine = $crate::partition::Partition;
                $body
            }
            Some($crate::ids::Service::Groups) => {
                type $machine = $crate::groups::Coordinator;
                $body
            }
            Some($crate::ids::Service::Transactions) => {
                type $machine = $crate::transactions::Coordinator;
                $body
            }
            Some($crate::ids::Service::Queues) => {
                type $machine = $crate::queues::Dispatcher;
                $body
            }
        }
    };
}
