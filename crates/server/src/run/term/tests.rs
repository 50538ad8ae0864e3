//! Calls that run the engine and commit on their own worker, over a disk that the test controls.

use stook_core::{Bundles, GroupSpec, Name, Resources, Selector, Shape};
use stook_store::Batch;
use tokio::{runtime::Runtime, time::sleep};

use super::*;
use crate::access::Caller;

const PATIENCE: Duration = Duration::from_secs(60);

struct Leading;

impl Fence for Leading {
    fn holds(&self) -> bool {
        true
    }
}

/// Takes no time, and leaves each commit that a worker makes to the test.
struct Disk<F>(F);

impl<F: FnMut() -> Result<(), Error> + Send> Session for Disk<F> {
    fn commit(&mut self, _: &Batch) -> Result<(), Error> {
        if on_worker() { self.0() } else { Ok(()) }
    }
}

fn on_worker() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

fn start(disk: impl Session + 'static) -> (Runtime, Arc<Term>, thread::JoinHandle<anyhow::Result<()>>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let config = Config::local("unused");
    let term = Term::new(&config, Contents::default(), Arc::new(Leading), EngineTime::default()).unwrap();
    let leader = term.clone();
    (runtime, term, thread::spawn(move || leader.run(Box::new(disk))))
}

/// Creates groups, one at a time, until a call fails.
async fn create_until_failure(term: Arc<Term>, before_each: fn()) -> Failure {
    let mut bundles = Bundles::default();
    bundles.push(Shape::new(Resources::parse([("CPU", "1")]).unwrap(), Selector::default()).unwrap(), 1).unwrap();
    let spec = Arc::new(GroupSpec::new(bundles));
    loop {
        let spec = spec.clone();
        let create = move |engine: &mut Engine| {
            before_each();
            engine.create_group(&Caller::default(), spec, Name::new())
        };
        if let Err(failure) = term.call(Lane::Calls, create).await {
            return failure;
        }
        // The worker that this wakes is the one that waited on the sockets and timers.
        sleep(Duration::from_millis(1)).await;
    }
}

#[test]
fn a_disk_that_stalls_under_a_worker_leaves_the_others_running_and_then_ends_the_term() {
    let ((stalls, stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    let (runtime, term, ended) = start(Disk(move || {
        stalls.send(()).unwrap();
        resumed.recv().unwrap()
    }));
    let (ticks, ticked) = mpsc::channel();
    runtime.spawn(async move {
        while ticks.send(()).is_ok() {
            sleep(Duration::from_millis(200)).await;
        }
    });
    let caller = runtime.spawn(create_until_failure(term, || ()));

    stalled.recv_timeout(PATIENCE).unwrap();
    ticked.try_iter().for_each(drop);
    (0..2).for_each(|_| ticked.recv_timeout(PATIENCE).unwrap());
    assert!(!caller.is_finished());

    resume.send(Err(Error::Doubtful("planned".into()))).unwrap();
    assert!(matches!(runtime.block_on(caller).unwrap(), Failure::StoreFailed));
    assert!(ended.join().unwrap().unwrap_err().to_string().starts_with("planned"));
}

#[test]
fn a_panic_in_a_round_on_a_worker_ends_the_term() {
    let (runtime, term, ended) = start(Disk(|| Ok(())));
    let caller = runtime.spawn(create_until_failure(term, || assert!(!on_worker(), "planned")));
    assert!(matches!(runtime.block_on(caller).unwrap(), Failure::StoreFailed));
    assert_eq!(ended.join().unwrap().unwrap_err().to_string(), "the engine stopped on an internal error");
}
