"""Each method as a stack of networks with a loss.

A setting is a tensor of shape (settings, 1, 1), logits are (settings, seeds, rows), and `loss`
gives one number for each network: (settings, seeds).
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fairmargin.rules import MaxGap
from fairmargin.torch import RulePenalty, fbi_loss
from fbi import objectives
from fbi.data import Rows
from fbi.networks import StackedPenalties, activation, stacked_perceptron


class CrossEntropy(nn.Module):
    """Two hidden layers. The other methods change the loss, and add what that needs."""

    def __init__(
        self, setting: Mapping[str, Tensor], seeds: int, features: int, width: int
    ) -> None:
        super().__init__()
        self.setting, self.features, self.width = setting, features, width
        self.stack = (max(map(len, setting.values()), default=1), seeds)
        self.extractor = stacked_perceptron(*self.stack, features, width, width).append(
            activation()
        )
        self.classifier = stacked_perceptron(*self.stack, width, 1)
        self.add_parts()

    def add_parts(self) -> None:
        """Create whatever a method trains besides the extractor and the classifier."""

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.extractor(x)).squeeze(-1)

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        return objectives.cross_entropy(self(batch.x), batch.y).mean(-1)


class FBI(CrossEntropy):
    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        logits = self(batch.x)
        # fbi_loss takes one xi, but r^(xi q) = (r^xi)^q lets each network have its own.
        powers = ratios ** self.setting["xi"]
        return fbi_loss(logits, batch.y.expand_as(logits), powers, 1.0, "none").mean(-1)


class CostCorrected(CrossEntropy):
    """The cost is r^c, so c = 1 gives every cell the same total weight."""

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        costs = ratios ** self.setting["c"]
        return (costs * objectives.cross_entropy(self(batch.x), batch.y)).mean(-1)


class Focal(CrossEntropy):
    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        return (ratios * objectives.focal(self(batch.x), batch.y, self.setting["alpha"])).mean(-1)


class PEO(CrossEntropy):
    """A fixed penalty on the larger of the FPR and FNR gaps."""

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        logits = self(batch.x)
        gap = objectives.soft_rate_gaps(logits, batch.y, batch.z).amax(-1, keepdim=True)
        penalty = self.setting["lambda"] * (gap - self.setting["epsilon"]).relu()
        return (objectives.cross_entropy(logits, batch.y) + penalty).mean(-1)


class LFO(CrossEntropy):
    """The Lagrangian of PEO's constraints, by the library's own penalty."""

    def add_parts(self) -> None:
        settings = zip(
            *(self.setting[name].flatten().tolist() for name in ("eta", "epsilon")), strict=True
        )
        rates = ("true_positive_rate", "false_positive_rate")
        self.penalties = StackedPenalties(
            [
                [RulePenalty([MaxGap(rate, gap) for rate in rates], 2, step_size=eta)]
                * self.stack[1]
                for eta, gap in settings
            ]
        )

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        logits = self(batch.x)
        penalties = self.penalties(logits, batch.y, batch.z.long())
        return objectives.cross_entropy(logits, batch.y).mean(-1) + penalties


class BRNN(CrossEntropy):
    """An adversary raises r² between z and its guess, and the extractor lowers H + delta r²."""

    def add_parts(self) -> None:
        self.adversary = stacked_perceptron(*self.stack, self.width, self.width, 1)

    def strata(self, batch: Rows) -> Tensor:
        return torch.zeros_like(batch.y)

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        features = self.extractor(batch.x)
        logits = self.classifier(features).squeeze(-1)
        opposed = objectives.reverse_gradient(features, self.setting["delta"].unsqueeze(-1))
        guess = self.adversary(opposed).squeeze(-1)
        r_squared = objectives.squared_correlation(guess, batch.z, self.strata(batch))
        return objectives.cross_entropy(logits, batch.y).mean(-1) - r_squared


class BRNNWithinClasses(BRNN):
    """Spares what the features say of z merely because they predict y."""

    def strata(self, batch: Rows) -> Tensor:
        return batch.y


class IFRVAE(CrossEntropy):
    """Maximises a lower bound on I(code; y) - beta I(code; x) - gamma I(code; z).

    The code depends on x alone, so I(code; z) = I(code; x) - H(x | z) + H(x | code, z). Up to
    constants, the classifier's cross-entropy bounds -I(code; y), the divergence from the prior
    bounds I(code; x), and the surprise of a decoder that is told z bounds H(x | code, z).
    """

    def add_parts(self) -> None:
        # Without their activation, the extractor's outputs are the code's means and log variances.
        del self.extractor[-1]
        code = self.width // 2
        self.classifier = stacked_perceptron(*self.stack, code, self.width, 1)
        self.decoder = stacked_perceptron(*self.stack, code + 1, self.width, self.features)

    def forward(self, x: Tensor) -> Tensor:
        mean, _ = self.extractor(x).chunk(2, dim=-1)
        return self.classifier(mean).squeeze(-1)

    def loss(self, batch: Rows, ratios: Tensor) -> Tensor:
        mean, log_variance = (half.contiguous() for half in self.extractor(batch.x).chunk(2, -1))
        code = mean + (log_variance / 2).exp() * torch.randn(mean.shape[1:])
        z = batch.z.expand(code.shape[:-1]).unsqueeze(-1)
        residuals = self.decoder(torch.cat([code, z], dim=-1)) - batch.x
        beta, gamma = self.setting["beta"], self.setting["gamma"]
        return (
            objectives.cross_entropy(self.classifier(code).squeeze(-1), batch.y)
            + (beta + gamma) * objectives.divergence_from_prior(mean, log_variance)
            + gamma * objectives.gaussian_surprise(residuals).unsqueeze(-1)
        ).mean(-1)
