//! An operator's orders to a node's agent, and the answers, as annotations of that node.
//!
//! Each order has two keys of its own, so none overwrites another. They go through these states:
//!
//! | `order-ID` | `answer-ID` | Written by |
//! |---|---|---|
//! | The order | | The operator |
//! | The order | Taken | The agent, and only if the node is as it has just read it |
//! | | The outcome | The agent |
//!
//! So an order that is removed while it has no answer is never carried out. All times are the API server's.

mod inbox;
mod protocol;
mod sender;

pub use self::{
    inbox::{Executor, Timing, serve},
    protocol::{OperatorOrder, Outcome, Verb},
    sender::{Fate, OrderSender},
};
