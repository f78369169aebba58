"""The CPU twins, as methods of a back end."""

from gpuhist_dist.backend.contract import Kernels
from gpuhist_dist.backend.kernels.binning import convert_cpu, ellpack_cpu, sketch_cpu
from gpuhist_dist.backend.kernels.common import bounds_cpu, exact_sum_cpu, packing_cpu, tables_cpu
from gpuhist_dist.backend.kernels.metrics import curves_cpu, pointwise_terms_cpu, score_order_cpu
from gpuhist_dist.backend.kernels.objectives import (
    expectile_cpu,
    leaf_quantiles_cpu,
    links_cpu,
    pointwise_gradients_cpu,
    robust_cpu,
    softmax_cpu,
)
from gpuhist_dist.backend.kernels.predict import (
    leaf_sums_cpu,
    leaf_vectors_cpu,
    predict_cpu,
    reweight_cpu,
    shap_cpu,
)
from gpuhist_dist.backend.kernels.ranking import lambdarank_cpu, query_order_cpu, query_scores_cpu
from gpuhist_dist.backend.kernels.splits import (
    categorical_splits_cpu,
    exact_splits_cpu,
    feature_sampling_cpu,
    numeric_splits_cpu,
)
from gpuhist_dist.backend.kernels.survival import aft_cpu, cox_cpu, running_sums_cpu
from gpuhist_dist.backend.kernels.tree import (
    expand_cpu,
    export_cpu,
    histogram_cpu,
    partition_cpu,
    root_cpu,
    row_mask_cpu,
    row_sample_cpu,
    traverse_cpu,
    wide_histogram_cpu,
)
from gpuhist_dist.backend.kernels.vector import (
    output_gradients_cpu,
    vector_leaves_cpu,
    vector_splits_cpu,
)
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


class CpuKernels(CpuLauncher):
    @property
    def kernels(self) -> Kernels:
        return self  # mypy fails here if a kernel is missing, or differs from the contract

    first_outside = bounds_cpu.first_outside
    exact_sum = exact_sum_cpu.exact_sum
    bound_runs = packing_cpu.bound_runs
    pack_runs = packing_cpu.pack_runs
    unpack_runs = packing_cpu.unpack_runs
    copy_next_row = tables_cpu.copy_next_row

    convert_chunks = staticmethod(convert_cpu.convert_chunks)
    fill_dense = ellpack_cpu.fill_dense
    fill_sparse = ellpack_cpu.fill_sparse
    copy_by_column = ellpack_cpu.copy_by_column
    pack_lanes = ellpack_cpu.pack_lanes
    decode_page = ellpack_cpu.decode_page
    summarise_columns = sketch_cpu.summarise_columns
    sample_values = sketch_cpu.sample_values
    find_unseen_values = sketch_cpu.find_unseen_values
    choose_edges = sketch_cpu.choose_edges

    select_best_splits = expand_cpu.select_best_splits
    expand_depthwise = expand_cpu.expand_depthwise
    expand_leafwise = expand_cpu.expand_leafwise
    finish_tree = expand_cpu.finish_tree
    export_trees = export_cpu.export_trees
    build_narrow = histogram_cpu.build_narrow
    group_wide_columns = wide_histogram_cpu.group_wide_columns
    build_wide = wide_histogram_cpu.build_wide
    build_sparse = wide_histogram_cpu.build_sparse
    partition_rows = partition_cpu.partition_rows
    count_exponents = root_cpu.count_exponents
    choose_scales = root_cpu.choose_scales
    begin_tree = root_cpu.begin_tree
    list_root_rows = root_cpu.list_root_rows
    set_root_sums = root_cpu.set_root_sums
    sample_uniformly = row_sample_cpu.sample_uniformly
    count_magnitudes = row_sample_cpu.count_magnitudes
    find_keep_threshold = row_sample_cpu.find_keep_threshold
    sample_by_gradient = row_sample_cpu.sample_by_gradient
    spread_gradients = row_mask_cpu.spread_gradients
    pick_leaves = row_mask_cpu.pick_leaves
    traverse_tree = traverse_cpu.traverse_tree
    resolve_leaves = traverse_cpu.resolve_leaves
    mark_left_rows = traverse_cpu.mark_left_rows
    advance_positions = traverse_cpu.advance_positions

    evaluate_categorical = categorical_splits_cpu.evaluate_categorical
    select_features = feature_sampling_cpu.select_features
    pack_row_states = exact_splits_cpu.pack_row_states
    evaluate_exact = exact_splits_cpu.evaluate_exact
    evaluate_numeric = numeric_splits_cpu.evaluate_numeric

    find_norms = output_gradients_cpu.find_norms
    follow_sample = output_gradients_cpu.follow_sample
    project_gradients = output_gradients_cpu.project_gradients
    evaluate_vector = vector_splits_cpu.evaluate_vector
    sum_left_sides = vector_splits_cpu.sum_left_sides
    store_children = vector_splits_cpu.store_children
    sum_outputs = vector_leaves_cpu.sum_outputs
    fit_vectors = vector_leaves_cpu.fit_vectors
    swap_values = vector_leaves_cpu.swap_values
    add_vectors = vector_leaves_cpu.add_vectors

    cumulative_softplus = expectile_cpu.cumulative_softplus
    expectile_chain_rule = expectile_cpu.expectile_chain_rule
    count_digits = leaf_quantiles_cpu.count_digits
    choose_digits = leaf_quantiles_cpu.choose_digits
    set_leaves = leaf_quantiles_cpu.set_leaves
    choose_width = robust_cpu.choose_width
    follow_gradient = robust_cpu.follow_gradient
    apply_link = links_cpu.apply_link
    sort_outputs = links_cpu.sort_outputs
    pointwise_gradients = pointwise_gradients_cpu.pointwise_gradients
    robust_gradients = pointwise_gradients_cpu.robust_gradients
    softmax_probabilities = softmax_cpu.softmax_probabilities
    softmax_gradients = softmax_cpu.softmax_gradients
    best_class = softmax_cpu.best_class
    true_class_score = softmax_cpu.true_class_score
    class_totals = softmax_cpu.class_totals

    sum_top_pairs = lambdarank_cpu.sum_top_pairs
    sum_sampled_pairs = lambdarank_cpu.sum_sampled_pairs
    scale_pair_sums = lambdarank_cpu.scale_pair_sums
    update_bias = lambdarank_cpu.update_bias
    order_by_counting = query_order_cpu.order_by_counting
    sort_keys = query_order_cpu.sort_keys
    fill_discounts = query_scores_cpu.fill_discounts
    discounted_gains = query_scores_cpu.discounted_gains
    precisions = query_scores_cpu.precisions
    cumulative_relevance = query_scores_cpu.cumulative_relevance
    concordances = query_scores_cpu.concordances
    precision_recall_areas = query_scores_cpu.precision_recall_areas

    aft_gradients = aft_cpu.aft_gradients
    aft_terms = aft_cpu.aft_terms
    within_bounds = aft_cpu.within_bounds
    hazards_by_falling_time = cox_cpu.hazards_by_falling_time
    inverse_risks = cox_cpu.inverse_risks
    cox_gradients = cox_cpu.cox_gradients
    cox_terms = cox_cpu.cox_terms
    running_sums = running_sums_cpu.running_sums

    sort_scores = score_order_cpu.sort_scores
    running_weights = curves_cpu.running_weights
    curve_area = curves_cpu.curve_area
    best_ams = curves_cpu.best_ams
    pointwise_terms = pointwise_terms_cpu.pointwise_terms

    add_margins = predict_cpu.add_margins
    find_leaves = predict_cpu.find_leaves
    reweight_trees = reweight_cpu.reweight_trees
    sum_by_leaf = leaf_sums_cpu.sum_by_leaf
    add_leaf_vectors = leaf_vectors_cpu.add_leaf_vectors
    gather_columns = shap_cpu.gather_columns
    add_shap = shap_cpu.add_shap
    add_path_changes = shap_cpu.add_path_changes
    write_shap = shap_cpu.write_shap
