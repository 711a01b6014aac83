//! Posts a message when an incident begins, comes to need a person, and ends. Of the other outputs, it uses `metrics`.

mod backlog;
mod client;
mod news;
mod sender;
mod service;
mod settings;
mod text;
mod url;

pub use self::{
    service::WebhookService,
    settings::{DOCUMENT, WebhookSection},
};
