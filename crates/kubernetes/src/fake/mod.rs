//! Stand-ins for tests and benchmarks. They need a running tokio runtime, and use no other folder.

mod api;
mod device_plugin;
mod dra_driver;
mod kubelet;
mod plugin_client;

pub use api::{FakeApi, SeenRequest};
pub use device_plugin::{FakeDevicePlugin, Offered};
pub use dra_driver::FakeDraDriver;
pub use kubelet::{FakeKubelet, FakePodResources};
pub use plugin_client::{DeviceLists, PluginClient};
