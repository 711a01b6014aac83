//! The kubelet's messages, by their field numbers. Fields that we neither read nor write are left out.

/// The device plugin API, `v1beta1`.
pub mod plugin {
    use std::collections::BTreeMap;

    use prost::Message;

    pub const VERSION: &str = "v1beta1";
    pub const KUBELET_SOCKET: &str = "kubelet.sock";
    pub const HEALTHY: &str = "Healthy";
    pub const UNHEALTHY: &str = "Unhealthy";

    pub const REGISTER: &str = "/v1beta1.Registration/Register";
    pub const GET_OPTIONS: &str = "/v1beta1.DevicePlugin/GetDevicePluginOptions";
    pub const LIST_AND_WATCH: &str = "/v1beta1.DevicePlugin/ListAndWatch";
    pub const GET_PREFERRED_ALLOCATION: &str = "/v1beta1.DevicePlugin/GetPreferredAllocation";
    pub const ALLOCATE: &str = "/v1beta1.DevicePlugin/Allocate";
    pub const PRE_START_CONTAINER: &str = "/v1beta1.DevicePlugin/PreStartContainer";

    #[derive(Clone, Copy, PartialEq, Message)]
    pub struct DevicePluginOptions {
        #[prost(bool, tag = "1")]
        pub pre_start_required: bool,
        #[prost(bool, tag = "2")]
        pub get_preferred_allocation_available: bool,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct RegisterRequest {
        #[prost(string, tag = "1")]
        pub version: String,
        /// The socket's file name.
        #[prost(string, tag = "2")]
        pub endpoint: String,
        #[prost(string, tag = "3")]
        pub resource_name: String,
        #[prost(message, optional, tag = "4")]
        pub options: Option<DevicePluginOptions>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ListAndWatchResponse {
        #[prost(message, repeated, tag = "1")]
        pub devices: Vec<Device>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Device {
        #[prost(string, tag = "1")]
        pub id: String,
        #[prost(string, tag = "2")]
        pub health: String,
        #[prost(message, optional, tag = "3")]
        pub topology: Option<TopologyInfo>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct TopologyInfo {
        #[prost(message, repeated, tag = "1")]
        pub nodes: Vec<NumaNode>,
    }

    #[derive(Clone, Copy, PartialEq, Message)]
    pub struct NumaNode {
        #[prost(int64, tag = "1")]
        pub id: i64,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct PreferredAllocationRequest {
        #[prost(message, repeated, tag = "1")]
        pub container_requests: Vec<ContainerPreferredAllocationRequest>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ContainerPreferredAllocationRequest {
        #[prost(string, repeated, tag = "1")]
        pub available_device_ids: Vec<String>,
        #[prost(string, repeated, tag = "2")]
        pub must_include_device_ids: Vec<String>,
        #[prost(int32, tag = "3")]
        pub allocation_size: i32,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct PreferredAllocationResponse {
        #[prost(message, repeated, tag = "1")]
        pub container_responses: Vec<DeviceIds>,
    }

    /// Both `ContainerPreferredAllocationResponse` and `ContainerAllocateRequest`.
    #[derive(Clone, PartialEq, Message)]
    pub struct DeviceIds {
        #[prost(string, repeated, tag = "1")]
        pub ids: Vec<String>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct AllocateRequest {
        #[prost(message, repeated, tag = "1")]
        pub container_requests: Vec<DeviceIds>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct AllocateResponse {
        #[prost(message, repeated, tag = "1")]
        pub container_responses: Vec<ContainerAllocateResponse>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ContainerAllocateResponse {
        #[prost(btree_map = "string, string", tag = "1")]
        pub envs: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "2")]
        pub mounts: Vec<Mount>,
        #[prost(message, repeated, tag = "3")]
        pub devices: Vec<DeviceSpec>,
        #[prost(btree_map = "string, string", tag = "4")]
        pub annotations: BTreeMap<String, String>,
        #[prost(message, repeated, tag = "5")]
        pub cdi_devices: Vec<CdiDevice>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct CdiDevice {
        /// `vendor.com/class=name`
        #[prost(string, tag = "1")]
        pub name: String,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Mount {
        #[prost(string, tag = "1")]
        pub container_path: String,
        #[prost(string, tag = "2")]
        pub host_path: String,
        #[prost(bool, tag = "3")]
        pub read_only: bool,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct DeviceSpec {
        #[prost(string, tag = "1")]
        pub container_path: String,
        #[prost(string, tag = "2")]
        pub host_path: String,
        #[prost(string, tag = "3")]
        pub permissions: String,
    }
}

/// The pod-resources API, `v1`.
pub mod pod_resources {
    use prost::Message;

    pub const LIST: &str = "/v1.PodResourcesLister/List";
    pub const GET_ALLOCATABLE: &str = "/v1.PodResourcesLister/GetAllocatableResources";

    #[derive(Clone, PartialEq, Message)]
    pub struct AllocatableResourcesResponse {
        #[prost(message, repeated, tag = "1")]
        pub devices: Vec<ContainerDevices>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ListPodResourcesResponse {
        #[prost(message, repeated, tag = "1")]
        pub pod_resources: Vec<PodResources>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct PodResources {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "2")]
        pub namespace: String,
        #[prost(message, repeated, tag = "3")]
        pub containers: Vec<ContainerResources>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ContainerResources {
        #[prost(message, repeated, tag = "2")]
        pub devices: Vec<ContainerDevices>,
        #[prost(message, repeated, tag = "5")]
        pub dynamic_resources: Vec<DynamicResource>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct DynamicResource {
        #[prost(message, repeated, tag = "4")]
        pub claim_resources: Vec<ClaimResource>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ClaimResource {
        #[prost(string, tag = "2")]
        pub driver_name: String,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct ContainerDevices {
        #[prost(string, tag = "1")]
        pub resource_name: String,
        #[prost(string, repeated, tag = "2")]
        pub device_ids: Vec<String>,
    }
}
