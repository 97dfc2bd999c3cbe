//! Finds the optical duplicates in a set as Picard's MarkDuplicates does.

use std::collections::BTreeSet;

use crate::records::ends::Cluster;

/// Picard seeks no optical duplicates among more pairs than this.
pub const MOST_CLUSTERS: usize = 300_000;

fn are_near(left: &Cluster, right: &Cluster, distance: u32) -> bool {
    left.tile != -1
        && (left.read_group, left.tile) == (right.read_group, right.tile)
        && left.x.abs_diff(right.x).max(left.y.abs_diff(right.y)) <= distance
}

/// Among two or three, those near the kept one are optical, and so is one of any other two that are near each other.
fn among_few(clusters: &[Cluster], kept: Option<usize>, distance: u32) -> Vec<bool> {
    let near = |left: usize, right: usize| left != right && are_near(&clusters[left], &clusters[right], distance);
    let mut are_optical: Vec<bool> = (0..clusters.len()).map(|own| kept.is_some_and(|kept| near(own, kept))).collect();
    for (left, right) in [(0, 1), (0, 2), (1, 2)] {
        if right < clusters.len() && ![Some(left), Some(right)].contains(&kept) && near(left, right) {
            let loser = if are_optical[right] { left } else { right };
            are_optical[loser] = true;
        }
    }
    are_optical
}

/// The least member of the component that `member` is in.
fn root(parents: &mut [u32], mut member: usize) -> usize {
    while parents[member] as usize != member {
        parents[member] = parents[parents[member] as usize];
        member = parents[member] as usize;
    }
    member
}

/// Among more, all of a connected component are optical but the kept one, or else the first.
fn among_many(clusters: &[Cluster], kept: Option<usize>, distance: u32) -> Vec<bool> {
    let mut parents: Vec<u32> = (0..clusters.len() as u32).collect();
    // The sweep holds the earlier clusters that are near in x. Those of them that are near in y too, on one side, are
    // connected already. So it is enough to look at the nearest on either side.
    let mut held = BTreeSet::new();
    let mut oldest = 0;
    for (own, cluster) in clusters.iter().enumerate() {
        while oldest < own && !are_near(&Cluster { y: cluster.y, ..clusters[oldest] }, cluster, distance) {
            held.remove(&(clusters[oldest].y, oldest as u32));
            oldest += 1;
        }
        let place = (cluster.y, own as u32);
        for &(y, other) in held.range(..place).next_back().into_iter().chain(held.range(place..).next()) {
            if y.abs_diff(cluster.y) <= distance {
                let [left, right] = [own, other as usize].map(|member| root(&mut parents, member));
                parents[left.max(right)] = left.min(right) as u32;
            }
        }
        held.insert(place);
    }
    let kept_root = kept.map(|kept| root(&mut parents, kept));
    let is_optical = |own| match root(&mut parents, own) {
        root if Some(root) == kept_root => Some(own) != kept,
        root => root != own,
    };
    (0..clusters.len()).map(is_optical).collect()
}

/// The optical duplicates among the `clusters` of one set, in which `kept` may be.
pub fn optical_duplicates<'a>(
    clusters: &'a mut [Cluster],
    kept: &Cluster,
    distance: u32,
) -> impl Iterator<Item = &'a Cluster> {
    clusters.sort_unstable_by_key(|cluster| (cluster.read_group, *cluster));
    let kept = clusters.iter().position(|cluster| cluster == kept);
    let search = if clusters.len() < 4 { among_few } else { among_many };
    let are_optical = search(clusters, kept, distance);
    clusters.iter().zip(are_optical).filter_map(|(cluster, is_optical)| is_optical.then_some(cluster))
}
