//! Stand-ins for tests and benchmarks. They need a running tokio runtime, and use no other folder.

mod api;
mod kubelet;
mod plugin_client;

pub use api::{FakeApi, SeenRequest};
pub use kubelet::{FakeKubelet, FakePodResources};
pub use plugin_client::{DeviceLists, PluginClient};
