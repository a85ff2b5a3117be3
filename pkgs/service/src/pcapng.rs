//! Writing Ethernet frames as pcapng.

use anyhow::Result;
use pcap_parser::pcapng::{
    EnhancedPacketBlock, InterfaceDescriptionBlock, OptionCode, PcapNGOption, SectionHeaderBlock,
};
use pcap_parser::{Linktype, ToVec};
use std::{collections::HashMap, io::Write};

pub const SNAP_LENGTH: u32 = 262_144;
/// The code of an interface's name, and of a packet's flags.
const NAME_OR_FLAGS: OptionCode = OptionCode(2);
const MACS: usize = 12;

pub struct Packet<'a> {
    pub interface: u32,
    /// In nanoseconds since 1970.
    pub time: u64,
    /// Before it was cut.
    pub length: u32,
    pub is_egress: Option<bool>,
    /// A VLAN tag that the kernel held beside the frame: its type, and then its value. 0 is none.
    pub tag: u32,
    pub frame: &'a [u8],
}

pub struct Writer<W> {
    pub out: W,
    /// The file's number for each interface's index.
    numbers: HashMap<u32, u32>,
}

fn options(value: &[u8]) -> Vec<PcapNGOption<'_>> {
    vec![PcapNGOption { code: NAME_OR_FLAGS, len: value.len() as u16, value: value.into() }]
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> Result<Self> {
        let mut header = SectionHeaderBlock {
            block_type: 0,
            block_len1: 0,
            bom: 0,
            major_version: 1,
            minor_version: 0,
            section_len: -1,
            options: Vec::new(),
            block_len2: 0,
        };
        out.write_all(&header.to_vec()?)?;
        Ok(Self { out, numbers: HashMap::new() })
    }

    /// Must come before an interface's packets.
    pub fn introduce(&mut self, index: u32, name: &str) -> Result<()> {
        if !self.numbers.contains_key(&index) {
            self.numbers.insert(index, self.numbers.len() as u32);
            let mut block = InterfaceDescriptionBlock {
                block_type: 0,
                block_len1: 0,
                linktype: Linktype::ETHERNET,
                reserved: 0,
                snaplen: SNAP_LENGTH,
                options: options(name.as_bytes()),
                block_len2: 0,
                if_tsresol: 9,
                if_tsoffset: 0,
            };
            self.out.write_all(&block.to_vec()?)?;
        }
        Ok(())
    }

    pub fn packet(&mut self, packet: Packet) -> Result<()> {
        let tag = &packet.tag.to_be_bytes()[..if packet.tag == 0 { 0 } else { 4 }];
        let (macs, rest) = packet.frame.split_at(MACS.min(packet.frame.len()));
        let data = [macs, tag, rest].concat();
        let flags = packet.is_egress.map(|is_egress| (1 + u32::from(is_egress)).to_le_bytes());
        self.introduce(packet.interface, "unknown")?;
        let mut block = EnhancedPacketBlock {
            block_type: 0,
            block_len1: 0,
            if_id: self.numbers[&packet.interface],
            ts_high: (packet.time >> 32) as u32,
            ts_low: packet.time as u32,
            caplen: data.len() as u32,
            origlen: packet.length + tag.len() as u32,
            data: &data,
            options: flags.as_ref().map(|flags| options(flags)).unwrap_or_default(),
            block_len2: 0,
        };
        Ok(self.out.write_all(&block.to_vec()?)?)
    }
}
