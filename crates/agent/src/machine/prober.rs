//! Reads the driver on a thread of its own, since a call can hang for ever.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use super::{DetectionError, gpus::Reading, nvml::Driver};

type Answer = Result<Vec<Reading>, DetectionError>;

pub(super) struct Prober {
    questions: Sender<()>,
    answers: Receiver<Answer>,
    unanswered: bool,
}

impl Prober {
    pub fn start() -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let mut driver = Driver::default();
            asked.iter().try_for_each(|()| answer.send(driver.read()))
        });
        Self { questions, answers, unanswered: false }
    }

    /// After a failure for want of `patience`, the next call waits for the same answer.
    pub fn read(&mut self, patience: Duration) -> Answer {
        if !self.unanswered {
            _ = self.questions.send(());
        }
        let answer = self.answers.recv_timeout(patience);
        self.unanswered = answer.is_err();
        answer.unwrap_or_else(|_| Err(DetectionError::Gpus("the driver does not answer".into())))
    }
}
