//! The way in for a front end that mirrors another system's nodes and work, as the one for Kubernetes does.

use std::sync::Arc;

use stook_core::{Explanation, Node, Scheduler};
use stook_store::Fence;
use tokio::sync::Notify;

use crate::{
    Failure,
    access::Caller,
    engine::Veil,
    run::{Lane, Role, Supervisor, Term},
};

/// Says which of several servers, each with its own store, may lead.
pub trait Election: Send + Sync {
    /// Blocks until this server has won. `None` once interrupted.
    fn win(&self) -> Option<Arc<dyn Fence>>;

    /// Gives the others a chance to lead, as this server cannot write to its store.
    fn step_aside(&self);

    /// Ends every wait in `win`, now and later.
    fn interrupt(&self);

    /// The address that another server advertises as leader.
    fn leader(&self) -> Option<String>;
}

/// Holds while both do.
pub(crate) struct BothFences(pub Arc<dyn Fence>, pub Arc<dyn Fence>);

impl Fence for BothFences {
    fn holds(&self) -> bool {
        self.0.holds() && self.1.holds()
    }
}

/// What the users of `namespace` may be told of an explanation.
pub fn explanation_for(namespace: &str, mut explanation: Explanation) -> Explanation {
    explanation.veil(&Caller::tenant(namespace));
    explanation
}

pub struct FrontEnd(pub(crate) Arc<Supervisor>);

impl FrontEnd {
    /// Waits until the server leads. `None` once it has stopped. No agent is expected for the nodes that it `owns`.
    pub async fn lead(&self, owns: fn(&Node) -> bool) -> Option<Desk> {
        let mut role = self.0.role();
        loop {
            let current = role.borrow_and_update().clone();
            match current {
                Role::Stopped => return None,
                Role::Loading => {}
                Role::Leading(term) => {
                    let news = Arc::new(Notify::new());
                    let bell = news.clone();
                    let attach = move |engine: &mut crate::engine::Engine| Ok(engine.attach_front_end(bell, owns));
                    if term.call(Lane::Upkeep, attach).await.is_ok() {
                        return Some(Desk { term, news });
                    }
                }
            }
            role.changed().await.ok()?;
        }
    }
}

/// A front end's access to the scheduler, for one term.
#[derive(Clone)]
pub struct Desk {
    term: Arc<Term>,
    news: Arc<Notify>,
}

impl Desk {
    /// Takes `step` on the engine's thread until it says that it is done. `state` comes back once all is durable.
    pub async fn work<S: Send + 'static>(
        &self,
        state: S,
        step: fn(&mut S, &mut Scheduler) -> bool,
    ) -> Result<S, Failure> {
        let mut state = Some(state);
        self.term.steps(Lane::Upkeep, move |engine| state.take_if(|state| engine.serve_front_end(state, step))).await
    }

    /// Resolves when the scheduler may have changed a mirror.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// Whether it is sure that no other server leads.
    pub fn is_current(&self) -> bool {
        self.term.is_current()
    }

    pub async fn ended(&self) {
        self.term.ended().await;
    }
}
