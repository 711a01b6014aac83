//! The names that we write into Kubernetes objects. They are public, and never change.

chipmedic_agent::public_names! { ON_OBJECTS:
    SUMMARY = "chipmedic/status";
    /// Not the agent's field manager, because a write under that name shows that the agent is alive.
    ORDER_MANAGER = "kubectl-chipmedic";
    ORDER_PREFIX = "chipmedic/order-";
    ANSWER_PREFIX = "chipmedic/answer-";
    TAINT = "chipmedic/unhealthy";
    /// It stands for a few seconds at the start of a repair, where our own device plugin withdraws devices.
    REPAIR_TAINT = "chipmedic/repairing";
    CORDONED = "chipmedic/cordoned";
    PAUSED_LABELS = "chipmedic/paused-labels";
    PAUSED_VALUE = "paused-by-chipmedic";
    ANNOTATION_PREFIX = "chipmedic/";
    BRAKE_LABEL = "chipmedic/brake";
    BRAKE_LEASE = "chipmedic-brake";
    BRAKE_PAUSED = "chipmedic/paused";
    /// `TIME=NODE` for each slot that was taken within the last hour, with spaces between.
    DISRUPTIONS = "chipmedic/disruptions";
    SLOT_PREFIX = "chipmedic-slot-";
}

/// The node's conditions, and then their reasons.
pub mod conditions {
    chipmedic_agent::public_names! { ALL:
        FAULTY = "AcceleratorFaulty";
        DEGRADED = "AcceleratorDegraded";
        REPAIRING = "AcceleratorRepairing";
        UNMONITORED = "AcceleratorUnmonitored";
        FAULT_FOUND = "FaultFound";
        NO_FAULT = "NoFault";
        DEGRADATION_FOUND = "DegradationFound";
        NO_DEGRADATION = "NoDegradation";
        NO_REPAIR = "NoRepair";
        ALL_MONITORED = "AllMonitored";
        REBOOT_UNDER_WAY = "RebootUnderWay";
        REPAIR_UNDER_WAY = "RepairUnderWay";
        SOURCE_BLIND = "SourceBlind";
        NO_DATA = "NoData";
    }
}

/// The reasons of Events.
pub mod reasons {
    chipmedic_agent::public_names! { ALL:
        FAULT_ENDED = "AcceleratorFaultEnded";
        EVICTION = "AcceleratorEviction";
        REPAIRED = "AcceleratorRepaired";
        REPAIR_FAILED = "AcceleratorRepairFailed";
        REPAIR_STEP = "AcceleratorRepairStep";
        FAULT = "AcceleratorFault";
        DEGRADED = "AcceleratorDegraded";
        ERROR = "AcceleratorError";
    }
}
