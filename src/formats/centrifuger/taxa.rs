//! The taxa and the numbered sequences of an index, and the .2.cfr file that holds them.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::bits::le_words;
use crate::formats::settings::{IndexSettings, Quirks};
use crate::machine::Machine;
use crate::seq::names::{NameList, NumberedNames};
use crate::seq::taxonomy::{TaxonomyTree, read_conversion_table, read_scientific_names};
use crate::support::declined::declined;
use crate::support::huge_pages::GrowingList;

/// A rank is stored as its place here plus one, and any other as 0.
const RANKS: &str = "strain,species,genus,family,order,class,phylum,kingdom,domain,forma,infraclass,infraorder,parvorder,\
    subclass,subfamily,subgenus,subkingdom,suborder,subphylum,subspecies,subtribe,superclass,superfamily,superkingdom,\
    superorder,superphylum,tribe,varietas,life,acellular root";
/// Stands for a taxon that the tree lacks.
const UNKNOWN: u32 = u32::MAX;

struct KeptTaxon {
    id: u64,
    parent: u32,
    rank: u8,
    is_leaf: bool,
    name: Vec<u8>,
}

pub struct Taxa {
    /// Those of the table and their ancestors, numbered by rising id.
    kept: Vec<KeptTaxon>,
    root: u32,
    /// The table's sequences, and after them those that it lacks.
    pub sequences: NumberedNames,
    /// The taxon of each of the table's sequences.
    listed: GrowingList<u32>,
    /// The sequence that each source is, if there is no conversion table.
    pub file_sequences: Vec<u32>,
    pub table_name: String,
}

/// The name of a file that is one sequence: no folder, no extension, and then none of FASTA's.
fn sequence_name(path: &Path) -> &[u8] {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let stem = &name[..memchr::memrchr(b'.', name).unwrap_or(name.len())];
    [".fna", ".fa", ".fasta", ".faa"].iter().find_map(|ending| stem.strip_suffix(ending.as_bytes())).unwrap_or(stem)
}

/// The rows of a table so far. Taxa are indexes into the tree.
struct Listing<'a> {
    tree: &'a TaxonomyTree,
    is_kept: Vec<bool>,
    sequences: NumberedNames,
    listed: GrowingList<u32>,
    has_two_taxa: bool,
}

impl Listing<'_> {
    /// Returns the sequence's number.
    fn add(&mut self, name: &[u8], id: u64) -> Result<u32> {
        let taxon = self.tree.index_of(id);
        for ancestor in taxon.into_iter().flat_map(|taxon| self.tree.lineage(taxon)) {
            if std::mem::replace(&mut self.is_kept[ancestor as usize], true) {
                break;
            }
        }
        let number = self.sequences.number(name)?;
        match self.listed.get_mut(number as usize) {
            None => self.listed.push(taxon.unwrap_or(UNKNOWN))?,
            Some(earlier) if Some(*earlier) == taxon => {}
            Some(earlier) => {
                self.has_two_taxa = true;
                let known = taxon.filter(|_| *earlier != UNKNOWN);
                *earlier = known.and_then(|taxon| self.tree.common_ancestor(*earlier, taxon)).unwrap_or(UNKNOWN);
            }
        }
        Ok(number)
    }

    fn bytes(&self) -> u64 {
        let list = &self.sequences.list;
        // Each taxon of the tree also gets a flag and a number.
        self.tree.bytes() + 5 * self.is_kept.len() as u64 + Taxa::sequence_bytes(list.len(), list.text_bytes())
    }

    /// Makes each source one sequence.
    fn add_files(&mut self, settings: &IndexSettings) -> Result<Vec<u32>> {
        let mut numbers: Vec<u32> = Vec::new();
        for (path, &id) in settings.sources.iter().zip(&settings.centrifuger.file_taxa) {
            let number = self.add(sequence_name(path), id)?;
            // Up to the first name that is used twice, a file's number is its place.
            ensure!(
                number as usize == numbers.len() || settings.quirks == Quirks::Kept,
                "{} and {} would be one sequence, since their names are the same; list each file once, under a name of its own",
                settings.sources[number as usize].display(),
                path.display()
            );
            numbers.push(number);
        }
        Ok(numbers)
    }
}

fn write_string(file: &mut dyn Write, text: &[u8]) -> io::Result<()> {
    file.write_all(&(text.len() as u64).to_le_bytes())?;
    file.write_all(text)
}

impl Taxa {
    pub fn read(settings: &IndexSettings, machine: &Machine) -> Result<Taxa> {
        let own = &settings.centrifuger;
        let tree = TaxonomyTree::read(own.tree.as_deref().context("pass --taxonomy-tree nodes.dmp")?, machine)?;
        let names_path = own.names.as_deref().context("pass --name-table names.dmp")?;
        let mut listing = Listing {
            tree: &tree,
            is_kept: vec![false; tree.taxa.len()],
            sequences: NumberedNames::new()?,
            listed: GrowingList::new()?,
            has_two_taxa: false,
        };
        let (table_name, file_sequences) = match &own.conversion_table {
            Some(path) => {
                let add = &mut |name: &[u8], id| listing.add(name, id).map(|_| listing.bytes());
                (read_conversion_table(path, settings.quirks == Quirks::Kept, machine, add)?, Vec::new())
            }
            None => ("the list of files".into(), listing.add_files(settings)?),
        };
        let Listing { is_kept, sequences, mut listed, has_two_taxa, .. } = listing;
        let indexes: Vec<u32> = (0..tree.taxa.len() as u32).filter(|&index| is_kept[index as usize]).collect();
        ensure!(
            !indexes.is_empty(),
            "no taxon of {table_name} is in {}; give the tree that it was made for",
            tree.name
        );
        let mut numbers = vec![UNKNOWN; tree.taxa.len()];
        indexes.iter().zip(0..).for_each(|(&index, number)| numbers[index as usize] = number);
        listed.iter_mut().filter(|taxon| **taxon != UNKNOWN).for_each(|taxon| *taxon = numbers[*taxon as usize]);

        let ids: Vec<u64> = indexes.iter().map(|&index| tree.taxa[index as usize].id).collect();
        let rank_code =
            |rank: &[u8]| RANKS.split(',').position(|known| known.as_bytes() == rank).map_or(0, |at| at + 1);
        let ranks: Vec<u8> = tree.ranks.list.iter().map(|rank| rank_code(rank) as u8).collect();
        let kept_taxon = |(&index, name): (&u32, Vec<u8>)| {
            let taxon = tree.taxa[index as usize];
            let parent = numbers[taxon.parent as usize];
            KeptTaxon { id: taxon.id, parent, rank: ranks[taxon.rank as usize], is_leaf: true, name }
        };
        let mut kept: Vec<_> =
            indexes.iter().zip(read_scientific_names(names_path, &ids, machine)?).map(kept_taxon).collect();
        for number in 0..kept.len() {
            let parent = kept[number].parent;
            kept[parent as usize].is_leaf = false;
        }
        let roots: Vec<u32> =
            (0..).zip(&kept).filter(|(number, taxon)| taxon.parent == *number).map(|own| own.0).collect();
        // Where the root belongs, the real builder puts the taxon with the lowest id.
        ensure!(
            settings.quirks == Quirks::Mended || roots == [0] || !(has_two_taxa || listed.contains(&UNKNOWN)),
            declined(anyhow!(
                "{}: the taxon with the lowest id is not the only root; use `bwtsw-gpu build`",
                tree.name
            ))
        );
        Ok(Taxa { kept, root: roots[0], sequences, listed, file_sequences, table_name })
    }

    fn sequence_bytes(sequences: u64, name_bytes: u64) -> u64 {
        NumberedNames::bytes_for(sequences, name_bytes) + GrowingList::<u32>::bytes_for(sequences)
    }

    /// The memory of the kept taxa.
    pub fn tree_bytes(&self) -> u64 {
        self.kept.iter().map(|taxon| (size_of::<KeptTaxon>() + taxon.name.len().next_multiple_of(16)) as u64).sum()
    }

    /// The memory of the sequences, if there are these beside the table's.
    pub fn bytes_with(&self, extra_sequences: u64, extra_name_bytes: u64) -> u64 {
        let list = &self.sequences.list;
        Taxa::sequence_bytes(list.len() + extra_sequences, list.text_bytes() + extra_name_bytes)
    }

    pub fn is_listed(&self, sequence: u32) -> bool {
        (sequence as usize) < self.listed.len()
    }

    /// Whether the table gives the sequence a taxon that the tree has.
    pub fn has_taxon(&self, sequence: u32) -> bool {
        self.listed.get(sequence as usize).is_some_and(|&taxon| taxon != UNKNOWN)
    }

    /// The root stands for a taxon that the tree lacks, and one past the last taxon for a sequence that the table lacks.
    pub fn taxon_of(&self, sequence: u32) -> u32 {
        let taxon = self.listed.get(sequence as usize);
        taxon.map_or(self.kept.len() as u32, |&taxon| if taxon == UNKNOWN { self.root } else { taxon })
    }

    pub fn number_of(&self, id: u64) -> Option<u32> {
        self.kept.binary_search_by_key(&id, |taxon| taxon.id).ok().map(|number| number as u32)
    }

    /// Whether the taxon of a listed sequence is `ancestor` or lies under it.
    pub fn is_under(&self, sequence: u32, ancestor: u32) -> bool {
        let parent = |&taxon: &u32| Some(self.kept[taxon as usize].parent).filter(|&parent| parent != taxon);
        std::iter::successors(Some(self.taxon_of(sequence)), parent).any(|taxon| taxon == ancestor)
    }

    /// Makes each taxon the sequence of its own number, and adds one for the sequences without a taxon.
    pub fn use_as_sequences(&mut self) -> Result<()> {
        let mut names = NameList::new()?;
        self.listed = GrowingList::new()?;
        for name in self.kept.iter().map(|taxon| &taxon.name[..]).chain([&b"uncategorized"[..]]) {
            self.listed.push(names.push(name)?)?;
        }
        self.sequences = NumberedNames::new()?;
        self.sequences.list = names;
        Ok(())
    }

    pub fn stored_bytes(&self) -> u64 {
        let taxa: u64 = self.kept.iter().map(|taxon| 32 + taxon.name.len() as u64).sum();
        let names = &self.sequences.list;
        32 + taxa + 8 * (self.listed.len() as u64 + names.len()) + names.text_bytes()
    }

    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        let [taxa, listed] = [self.kept.len() as u64, self.listed.len() as u64];
        file.write_all(&le_words(&[taxa, listed, self.sequences.list.len() - listed]))?;
        for taxon in &self.kept {
            file.write_all(&le_words(&[taxon.parent.into(), u64::from(taxon.rank) | u64::from(taxon.is_leaf) << 8]))?;
        }
        file.write_all(&taxa.to_le_bytes())?;
        self.kept.iter().try_for_each(|taxon| file.write_all(&taxon.id.to_le_bytes()))?;
        self.kept.iter().try_for_each(|taxon| write_string(file, &taxon.name))?;
        (0..listed as u32)
            .try_for_each(|sequence| file.write_all(&u64::from(self.taxon_of(sequence)).to_le_bytes()))?;
        self.sequences.list.iter().try_for_each(|name| write_string(file, name))
    }
}
