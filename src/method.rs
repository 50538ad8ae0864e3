//! Each call's path and message types, for clients that do not use the generated stubs.

use std::marker::PhantomData;

use crate::v1;

pub struct Method<Request, Response> {
    pub path: &'static str,
    messages: PhantomData<fn(Request) -> Response>,
}

impl<Request, Response> Method<Request, Response> {
    const fn new(path: &'static str) -> Self {
        Self { path, messages: PhantomData }
    }
}

impl<Request, Response> Clone for Method<Request, Response> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Request, Response> Copy for Method<Request, Response> {}

include!(concat!(env!("OUT_DIR"), "/methods.rs"));
