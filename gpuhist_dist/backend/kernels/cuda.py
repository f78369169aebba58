"""The launch functions of the CUDA kernels, as methods of a back end."""

from gpuhist_dist.backend.contract import Kernels
from gpuhist_dist.backend.kernels.binning import convert_cuda, ellpack_cuda, sketch_cuda
from gpuhist_dist.backend.kernels.common import (
    bounds_cuda,
    exact_sum_cuda,
    packing_cuda,
    tables_cuda,
)
from gpuhist_dist.backend.kernels.metrics import curves_cuda, pointwise_terms_cuda, score_order_cuda
from gpuhist_dist.backend.kernels.objectives import (
    expectile_cuda,
    leaf_quantiles_cuda,
    links_cuda,
    pointwise_gradients_cuda,
    robust_cuda,
    softmax_cuda,
)
from gpuhist_dist.backend.kernels.predict import (
    leaf_sums_cuda,
    leaf_vectors_cuda,
    predict_cuda,
    reweight_cuda,
    shap_cuda,
)
from gpuhist_dist.backend.kernels.ranking import (
    lambdarank_cuda,
    query_order_cuda,
    query_scores_cuda,
)
from gpuhist_dist.backend.kernels.splits import (
    categorical_splits_cuda,
    exact_splits_cuda,
    feature_sampling_cuda,
    numeric_splits_cuda,
)
from gpuhist_dist.backend.kernels.survival import aft_cuda, cox_cuda, running_sums_cuda
from gpuhist_dist.backend.kernels.tree import (
    expand_cuda,
    export_cuda,
    histogram_cuda,
    partition_cuda,
    root_cuda,
    row_mask_cuda,
    row_sample_cuda,
    traverse_cuda,
    wide_histogram_cuda,
)
from gpuhist_dist.backend.kernels.vector import (
    output_gradients_cuda,
    vector_leaves_cuda,
    vector_splits_cuda,
)
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


class CudaKernels(CudaLauncher):
    @property
    def kernels(self) -> Kernels:
        return self  # mypy fails here if a kernel is missing, or differs from the contract

    first_outside = bounds_cuda.first_outside
    exact_sum = exact_sum_cuda.exact_sum
    bound_runs = packing_cuda.bound_runs
    pack_runs = packing_cuda.pack_runs
    unpack_runs = packing_cuda.unpack_runs
    copy_next_row = tables_cuda.copy_next_row

    convert_chunks = convert_cuda.convert_chunks
    fill_dense = ellpack_cuda.fill_dense
    fill_sparse = ellpack_cuda.fill_sparse
    copy_by_column = ellpack_cuda.copy_by_column
    pack_lanes = ellpack_cuda.pack_lanes
    decode_page = ellpack_cuda.decode_page
    summarise_columns = sketch_cuda.summarise_columns
    sample_values = sketch_cuda.sample_values
    find_unseen_values = sketch_cuda.find_unseen_values
    choose_edges = sketch_cuda.choose_edges

    select_best_splits = expand_cuda.select_best_splits
    expand_depthwise = expand_cuda.expand_depthwise
    expand_leafwise = expand_cuda.expand_leafwise
    finish_tree = expand_cuda.finish_tree
    export_trees = export_cuda.export_trees
    build_narrow = histogram_cuda.build_narrow
    group_wide_columns = wide_histogram_cuda.group_wide_columns
    build_wide = wide_histogram_cuda.build_wide
    build_sparse = wide_histogram_cuda.build_sparse
    partition_rows = partition_cuda.partition_rows
    count_exponents = root_cuda.count_exponents
    choose_scales = root_cuda.choose_scales
    begin_tree = root_cuda.begin_tree
    list_root_rows = root_cuda.list_root_rows
    set_root_sums = root_cuda.set_root_sums
    sample_uniformly = row_sample_cuda.sample_uniformly
    count_magnitudes = row_sample_cuda.count_magnitudes
    find_keep_threshold = row_sample_cuda.find_keep_threshold
    sample_by_gradient = row_sample_cuda.sample_by_gradient
    spread_gradients = row_mask_cuda.spread_gradients
    pick_leaves = row_mask_cuda.pick_leaves
    traverse_tree = traverse_cuda.traverse_tree
    resolve_leaves = traverse_cuda.resolve_leaves
    mark_left_rows = traverse_cuda.mark_left_rows
    advance_positions = traverse_cuda.advance_positions

    evaluate_categorical = categorical_splits_cuda.evaluate_categorical
    select_features = feature_sampling_cuda.select_features
    pack_row_states = exact_splits_cuda.pack_row_states
    evaluate_exact = exact_splits_cuda.evaluate_exact
    evaluate_numeric = numeric_splits_cuda.evaluate_numeric

    find_norms = output_gradients_cuda.find_norms
    follow_sample = output_gradients_cuda.follow_sample
    project_gradients = output_gradients_cuda.project_gradients
    evaluate_vector = vector_splits_cuda.evaluate_vector
    sum_left_sides = vector_splits_cuda.sum_left_sides
    store_children = vector_splits_cuda.store_children
    sum_outputs = vector_leaves_cuda.sum_outputs
    fit_vectors = vector_leaves_cuda.fit_vectors
    swap_values = vector_leaves_cuda.swap_values
    add_vectors = vector_leaves_cuda.add_vectors

    cumulative_softplus = expectile_cuda.cumulative_softplus
    expectile_chain_rule = expectile_cuda.expectile_chain_rule
    count_digits = leaf_quantiles_cuda.count_digits
    choose_digits = leaf_quantiles_cuda.choose_digits
    set_leaves = leaf_quantiles_cuda.set_leaves
    choose_width = robust_cuda.choose_width
    follow_gradient = robust_cuda.follow_gradient
    apply_link = links_cuda.apply_link
    sort_outputs = links_cuda.sort_outputs
    pointwise_gradients = pointwise_gradients_cuda.pointwise_gradients
    robust_gradients = pointwise_gradients_cuda.robust_gradients
    softmax_probabilities = softmax_cuda.softmax_probabilities
    softmax_gradients = softmax_cuda.softmax_gradients
    best_class = softmax_cuda.best_class
    true_class_score = softmax_cuda.true_class_score
    class_totals = softmax_cuda.class_totals

    sum_top_pairs = lambdarank_cuda.sum_top_pairs
    sum_sampled_pairs = lambdarank_cuda.sum_sampled_pairs
    scale_pair_sums = lambdarank_cuda.scale_pair_sums
    update_bias = lambdarank_cuda.update_bias
    order_by_counting = query_order_cuda.order_by_counting
    sort_keys = query_order_cuda.sort_keys
    fill_discounts = query_scores_cuda.fill_discounts
    discounted_gains = query_scores_cuda.discounted_gains
    precisions = query_scores_cuda.precisions
    cumulative_relevance = query_scores_cuda.cumulative_relevance
    concordances = query_scores_cuda.concordances
    precision_recall_areas = query_scores_cuda.precision_recall_areas

    aft_gradients = aft_cuda.aft_gradients
    aft_terms = aft_cuda.aft_terms
    within_bounds = aft_cuda.within_bounds
    hazards_by_falling_time = cox_cuda.hazards_by_falling_time
    inverse_risks = cox_cuda.inverse_risks
    cox_gradients = cox_cuda.cox_gradients
    cox_terms = cox_cuda.cox_terms
    running_sums = running_sums_cuda.running_sums

    sort_scores = score_order_cuda.sort_scores
    running_weights = curves_cuda.running_weights
    curve_area = curves_cuda.curve_area
    best_ams = curves_cuda.best_ams
    pointwise_terms = pointwise_terms_cuda.pointwise_terms

    add_margins = predict_cuda.add_margins
    find_leaves = predict_cuda.find_leaves
    reweight_trees = reweight_cuda.reweight_trees
    sum_by_leaf = leaf_sums_cuda.sum_by_leaf
    add_leaf_vectors = leaf_vectors_cuda.add_leaf_vectors
    gather_columns = shap_cuda.gather_columns
    add_shap = shap_cuda.add_shap
    add_path_changes = shap_cuda.add_path_changes
    write_shap = shap_cuda.write_shap
