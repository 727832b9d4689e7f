//! The model numbers of Intel's family 6 that the driver has to tell apart.

// Core and Xeon.
pub const PENTIUM_PRO: u32 = 0x01;
pub const MEROM: u32 = 0x0f;
pub const MEROM_CELERON: u32 = 0x16;
pub const PENRYN: u32 = 0x17;
pub const DUNNINGTON: u32 = 0x1d;

pub const NEHALEM_EP: u32 = 0x1a;
pub const NEHALEM: u32 = 0x1e;
pub const HAVENDALE: u32 = 0x1f;
pub const NEHALEM_EX: u32 = 0x2e;
pub const WESTMERE: u32 = 0x25;
pub const WESTMERE_EP: u32 = 0x2c;
pub const WESTMERE_EX: u32 = 0x2f;

pub const SANDY_BRIDGE: u32 = 0x2a;
pub const SANDY_BRIDGE_SERVER: u32 = 0x2d;
pub const IVY_BRIDGE: u32 = 0x3a;
pub const IVY_BRIDGE_SERVER: u32 = 0x3e;

pub const HASWELL: u32 = 0x3c;
pub const HASWELL_SERVER: u32 = 0x3f;
pub const HASWELL_MOBILE: u32 = 0x45;
pub const CRYSTAL_WELL: u32 = 0x46;
pub const BROADWELL: u32 = 0x3d;
pub const BROADWELL_H: u32 = 0x47;
pub const BROADWELL_SERVER: u32 = 0x4f;
pub const BROADWELL_DE: u32 = 0x56;

pub const SKYLAKE_MOBILE: u32 = 0x4e;
pub const SKYLAKE: u32 = 0x5e;
pub const SKYLAKE_SERVER: u32 = 0x55;
pub const KABY_LAKE_MOBILE: u32 = 0x8e;
pub const KABY_LAKE: u32 = 0x9e;
pub const COMET_LAKE: u32 = 0xa5;
pub const COMET_LAKE_MOBILE: u32 = 0xa6;

pub const CANNON_LAKE: u32 = 0x66;
pub const ICE_LAKE_SERVER: u32 = 0x6a;
pub const ICE_LAKE_DE: u32 = 0x6c;
pub const ICE_LAKE: u32 = 0x7d;
pub const ICE_LAKE_MOBILE: u32 = 0x7e;
pub const TIGER_LAKE_MOBILE: u32 = 0x8c;
pub const TIGER_LAKE: u32 = 0x8d;
pub const ROCKET_LAKE: u32 = 0xa7;

// Hybrid.
pub const LAKEFIELD: u32 = 0x8a;
pub const ALDER_LAKE: u32 = 0x97;
pub const ALDER_LAKE_MOBILE: u32 = 0x9a;
pub const RAPTOR_LAKE: u32 = 0xb7;
pub const RAPTOR_LAKE_P: u32 = 0xba;
pub const RAPTOR_LAKE_S: u32 = 0xbf;

// Atom, and others with efficiency cores alone.
pub const BONNELL: u32 = 0x1c;
pub const LINCROFT: u32 = 0x26;
pub const PENWELL: u32 = 0x27;
pub const CLOVERVIEW: u32 = 0x35;
pub const CEDARVIEW: u32 = 0x36;

pub const BAY_TRAIL: u32 = 0x37;
pub const MERRIFIELD: u32 = 0x4a;
pub const AVOTON: u32 = 0x4d;
pub const MOOREFIELD: u32 = 0x5a;
pub const CHERRY_TRAIL: u32 = 0x4c;
pub const LIGHTNING_MOUNTAIN: u32 = 0x75;

pub const APOLLO_LAKE: u32 = 0x5c;
pub const DENVERTON: u32 = 0x5f;
pub const GEMINI_LAKE: u32 = 0x7a;
pub const SNOW_RIDGE: u32 = 0x86;
pub const ELKHART_LAKE: u32 = 0x96;
pub const JASPER_LAKE: u32 = 0x9c;

pub const ALDER_LAKE_N: u32 = 0xbe;
pub const SIERRA_FOREST: u32 = 0xaf;
pub const GRAND_RIDGE: u32 = 0xb6;
pub const CLEARWATER_FOREST: u32 = 0xdd;

// Xeon Phi.
pub const KNIGHTS_LANDING: u32 = 0x57;
pub const KNIGHTS_MILL: u32 = 0x85;
