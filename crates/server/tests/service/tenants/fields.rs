//! Fills and sends any request of the API, knowing it only from its descriptor.

use std::{sync::LazyLock, time::Duration};

use itertools::Itertools;
use prost::{
    Message,
    bytes::{Buf, BufMut},
};
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, MethodDescriptor, Value,
};
use tokio::time::timeout;
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::support::Client;

/// A stream is read until it has been quiet for this long.
const QUIET: Duration = Duration::from_millis(700);

pub fn methods() -> Vec<MethodDescriptor> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(stook_api::DESCRIPTORS).unwrap());
    POOL.services().flat_map(|service| service.methods().collect_vec()).collect()
}

#[derive(Clone)]
pub struct Call {
    pub method: MethodDescriptor,
    message: DynamicMessage,
}

/// The way from a request to one field that holds text: a string, a list of them or a map.
#[derive(Clone)]
pub struct TextField(Vec<FieldDescriptor>);

impl TextField {
    pub fn name(&self) -> String {
        self.0.iter().map(FieldDescriptor::name).join(".")
    }
}

impl Call {
    pub fn new(method: &str, request: &impl Message) -> Self {
        let method = methods().into_iter().find(|other| other.name() == method).unwrap();
        Self { message: DynamicMessage::decode(method.input(), &*request.encode_to_vec()).unwrap(), method }
    }

    /// A request that asks for as much as it can: without waiting, from the first position, and in every state.
    pub fn widest(method: MethodDescriptor) -> Self {
        let mut message = DynamicMessage::new(method.input());
        for field in method.input().fields() {
            match field.kind() {
                Kind::Uint64 if !field.is_list() => message.set_field(&field, Value::U64(0)),
                Kind::Enum(kinds) if field.is_list() => {
                    let all = kinds.values().skip(1).map(|kind| Value::EnumNumber(kind.number()));
                    message.set_field(&field, Value::List(all.collect()));
                }
                Kind::Message(kind) if kind.name() == "Duration" => _ = message.get_field_mut(&field),
                _ => {}
            }
        }
        Self { method, message }
    }

    pub fn text_fields(&self) -> Vec<TextField> {
        fn within(message: &MessageDescriptor, way: &[FieldDescriptor]) -> Vec<TextField> {
            let below = |field: FieldDescriptor| {
                let way = [way, std::slice::from_ref(&field)].concat();
                match field.kind() {
                    Kind::Message(inner) if !field.is_map() => within(&inner, &way),
                    Kind::Message(entry) if entry.map_entry_value_field().kind() != Kind::String => Vec::new(),
                    Kind::Message(_) | Kind::String | Kind::Bytes => vec![TextField(way)],
                    _ => Vec::new(),
                }
            };
            message.fields().flat_map(below).collect()
        }
        within(&self.method.input(), &[])
    }

    /// With `text` in that field. A map gets it as a key, with `value`.
    pub fn with(&self, TextField(way): &TextField, text: &str, value: &str) -> Self {
        let (mut call, (last, way)) = (self.clone(), way.split_last().unwrap());
        let message = way.iter().fold(&mut call.message, |message, field| match message.get_field_mut(field) {
            Value::List(items) => {
                if items.is_empty() {
                    items.push(Value::default_value(&field.kind()));
                }
                items[0].as_message_mut().unwrap()
            }
            single => single.as_message_mut().unwrap(),
        });
        match message.get_field_mut(last) {
            Value::Map(map) => _ = map.insert(MapKey::String(text.into()), Value::String(value.into())),
            Value::List(items) => items.push(Value::String(text.into())),
            Value::Bytes(bytes) => *bytes = text.to_owned().into(),
            single => *single = Value::String(text.into()),
        }
        call
    }

    /// Every message of the answer, and the error that ended it.
    pub async fn send(&self, client: &Client) -> (Vec<Vec<u8>>, Option<Status>) {
        let path = format!("/{}/{}", self.method.parent_service().full_name(), self.method.name());
        let (mut grpc, mut messages) = (Grpc::new(client.0.clone()), Vec::new());
        grpc.ready().await.unwrap();
        let read = async {
            let request = Request::new(self.message.encode_to_vec());
            let mut stream = grpc.server_streaming(request, path.parse().unwrap(), Raw).await?.into_inner();
            let patience = if self.method.is_server_streaming() { QUIET } else { Duration::from_mins(1) };
            while let Some(message) = timeout(patience, stream.message()).await.unwrap_or(Ok(None))? {
                messages.push(message);
            }
            Ok(())
        };
        let error = read.await.err();
        (messages, error)
    }

    pub async fn answer<T: Message + Default>(&self, client: &Client) -> Result<T, Status> {
        let (messages, error) = self.send(client).await;
        error.map_or_else(|| Ok(T::decode(&*messages[0]).unwrap()), Err)
    }
}

/// Leaves messages as bytes, so that no field can be overlooked.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
